"""Finding a stored model's frozen backbone by its checksum, wherever its weights are now."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from segrow.models.backbones import WeightSource, cached_revisions
from segrow.models.frozen import checksum_of, last_place
from segrow.models.network import NetworkSettings
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, existing
from segrow.utils.progress import log

CHECKSUM = "backbone.checksum"
WEIGHT_SUFFIXES = (".bin", ".pt", ".pth", ".safetensors")
ADVICE = "Name the file of its weights with --weights FILE, or in SEGROW_WEIGHTS."


def with_backbone_found(
    settings: NetworkSettings,
    tensors: Mapping[str, Tensor],
    folder: Path,
    named: PathLike | None = None,
) -> NetworkSettings:
    """The `settings` of the model in `folder`, pointing at the weights that it was trained on.

    If the user has `named` a file or a folder, they are looked for only there.
    """
    if CHECKSUM not in tensors or not settings.pretrained:
        return settings
    wanted, recorded = bytes(tensors[CHECKSUM].flatten().byte().tolist()), WeightSource.of(settings)
    sources = _in_place(existing(named), recorded) if named else _sources(recorded, wanted, folder)
    problems, tried = [], set()
    for source in sources:
        if source in tried:
            continue
        tried.add(source)
        try:
            if checksum_of(source) == wanted:
                if source != recorded:
                    log.info("The backbone was found in %s.", source.file or "the hub's files")
                found = {"weights": source.file, "revision": source.revision}
                return settings.model_copy(update=found)
            name = source.file or source.name
            problems.append(f"The backbone {name} is not the one that this model was trained on.")
        except SegrowError as error:
            problems.append(str(error).splitlines()[0])
    raise SegrowError(
        f"{folder} needs the backbone {settings.backbone}. "
        f"{problems[0] if problems else f'{named} holds no weights.'}\n{ADVICE}"
    )


def _sources(recorded: WeightSource, checksum: bytes, folder: Path) -> Iterator[WeightSource]:
    """Where the weights may be. After the recorded place, the hub is asked last."""
    if given := os.environ.get("SEGROW_WEIGHTS"):
        yield from _in_place(Path(given).expanduser(), recorded)
    yield recorded
    places, name = [folder, folder.absolute().parent, Path.cwd()], Path(recorded.file or "").name
    files = [*last_place(checksum), *(place / name for place in places)]
    yield from (_local(file, recorded) for file in files if file.is_file())
    for place in (*places, Path(recorded.file or "").parent):
        yield from (_local(f, recorded) for f in sorted(place.glob("*.safetensors")) if _is_vit(f))
    for revision in (*cached_revisions(recorded.name), None):
        yield recorded._replace(file=None, revision=revision)


def _in_place(place: Path, recorded: WeightSource) -> Iterator[WeightSource]:
    inside = (file for file in sorted(place.rglob("*")) if file.suffix in WEIGHT_SUFFIXES)
    return (_local(file, recorded) for file in (inside if place.is_dir() else [place]))


def _local(file: Path, recorded: WeightSource) -> WeightSource:
    return recorded._replace(file=str(file.absolute()), revision=None)


def _is_vit(file: Path) -> bool:
    """Whether a weights file holds a ViT, judged by its header since it may be very large."""
    with suppress(OSError, SafetensorError):
        if file.is_file():
            with safe_open(file, "pt") as tensors:
                return "patch_embed.proj.weight" in tensors.keys()  # noqa: SIM118
    return False
