"""What a mask's values mean under the user's class list. Where that is in doubt, the masks tell."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segrow.data.mask_files import pages_of, read_mask_file
from segrow.data.names import BACKGROUND, is_void
from segrow.data.readers.class_lists import ClassList
from segrow.data.readers.mending import adding
from segrow.data.readers.pairs import MaskCode
from segrow.data.runs import runs_of
from segrow.data.sample import by_value
from segrow.utils.errors import SegrowError
from segrow.utils.progress import read_ahead

WHITE = 255
FEWEST_MEANT_PIXELS, LEAST_MEANT_SHARE = 16, 0.05
"""Fewer 1s than both, the second as a share of the mask's 255s, may be a slip of the brush."""
CAMVID_TABLE, CAMVID_POLE = "label_colors.txt", (192, 192, 128)


def mask_code(classes: ClassList, masks: Sequence[Path]) -> MaskCode:
    """Work out what mask values mean, from the `masks` of all splits so that all read alike."""
    names = dict(classes.names)
    if list(names) in ([0], [1], [WHITE]) and BACKGROUND not in names.values():
        # A set of one class need not list its background.
        ((value, name),) = names.items()
        names = {0: BACKGROUND, value or 1: name}
    # One of CamVid's own masks has stray colours.
    is_camvid = classes.path.name == CAMVID_TABLE or (
        names.get(classes.colours.get(CAMVID_POLE, -1)) == "Column_Pole"
    )
    colours = {c: v if len(classes.names) > 1 else max(names) for c, v in classes.colours.items()}
    if colours and len(classes.names) == 1:
        colours.setdefault((0, 0, 0), 0)
    classes = replace(classes, names=names, colours=colours)
    code = MaskCode(by_value(names), colours or None, is_camvid, classes)
    if problem := _too_few(classes) or _title_above(classes, masks):
        return replace(code, problems=[problem])
    named = [value for value, name in code.meanings.items() if name]
    return _two_valued(code, classes, masks) if named == [0, 1] and WHITE not in names else code


def _too_few(classes: ClassList) -> str | None:
    void = [name for name in classes.names.values() if is_void(name)]
    rest = set(classes.names.values()).difference(void)
    if not void or len(rest) > 1:
        return None
    return (
        f"{classes.path}: '{void[0]}' marks pixels to ignore, which leaves "
        f"{f'only {rest.pop()}' if rest else 'no class'}, and nothing to tell it from. If those "
        f"pixels are none of the classes, name them {BACKGROUND}. If they are a class, rename it."
    )


def _title_above(classes: ClassList, masks: Sequence[Path]) -> str | None:
    """Lines above `background` shift every value, unless they are classes."""
    names = list(classes.names.values())
    if classes.numbered or classes.colours or BACKGROUND not in names[1:-1]:
        return None
    above, totals = names.index(BACKGROUND), Counter[int]()
    for _, counts in _counts(classes, masks):
        if any(len(names) - above <= value < len(names) for value in counts):
            return None
        totals.update(counts)
    if is_void(names[0]) or not totals or max(totals, key=totals.__getitem__):
        return None
    return (
        f"{classes.path} makes '{names[0]}' the class of the masks' commonest value, 0, and no "
        f"mask holds {names[-1]}. If the lines above {BACKGROUND} are a title, remove them. "
        f"Otherwise give every line its mask value, as in '0 = {names[0]}'."
    )


def _two_valued(code: MaskCode, classes: ClassList, masks: Sequence[Path]) -> MaskCode:
    """Decide whether 255 is ignore or the class painted white, where only 0 and 1 are named."""
    with_ones = with_white = None
    for path, counts in _counts(classes, masks):
        ones, white = counts.get(1, 0), counts.get(WHITE, 0)
        if white and ones >= min(FEWEST_MEANT_PIXELS, LEAST_MEANT_SHARE * white):
            return code
        with_ones = with_ones or (path if ones else None)
        with_white = with_white or (path if white else None)
    if not with_white:
        return code
    name = classes.names[1]
    if not with_ones and classes.names[0] == BACKGROUND:
        return replace(code, meanings={**code.meanings, WHITE: name})
    ones_are = f"{with_ones} holds 1" if with_ones else "no mask holds 1"
    problem = (
        f"{with_white} holds {WHITE} and {ones_are}, so {WHITE} may be {name} or pixels to "
        f"ignore. If it is {name}, {adding(classes, {WHITE: name})}. If not, write ignore there."
    )
    return replace(code, problems=[problem])


def _counts(classes: ClassList, masks: Sequence[Path]) -> Iterator[tuple[Path, dict[int, int]]]:
    """Each mask's pixels by value, but for masks of one bit, whose values are beyond doubt."""

    def count(picture: tuple[Path, int | None]) -> tuple[Path, dict[int, int]]:
        path, page = picture
        try:
            mask = read_mask_file(path, classes.colours, page=page)
        except SegrowError:  # It is reported later, with all the others.
            return path, {}
        lengths, along = runs_of(mask)
        values, positions = np.unique(along, return_inverse=True)
        pixels = zip(values.tolist(), np.bincount(positions, lengths).tolist(), strict=True)
        return path, {} if mask.dtype == bool else {value: int(n) for value, n in pixels}

    return read_ahead(count, [(path, page) for path in masks for page in pages_of(path)])
