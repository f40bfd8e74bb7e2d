"""The patches that grafts are fitted on, with all that the fit needs to know of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import Sample
from segrow.methods.base import IGNORED_ROW
from segrow.models.dino.grafts import PatchLogits
from segrow.models.dino.network import WINDOW, Dino
from segrow.models.segmenter import Segmenter

PIXELS_A_PATCH = 12
SHARES = (0.35, 0.25, 0.4)
"""The shares of a photo's examples for labelled patches, their neighbours, and all others."""


@dataclass(frozen=True)
class Examples:
    """N patches and P pixels of each, as the model sees them before G of its rows are fitted."""

    features: Tensor
    """(N, channels): the patches' features."""
    whole: Tensor
    """(N, D): the patches' `Basis.whole`."""
    trunk: Tensor
    """(N, width): the patches' `Basis.trunk`."""
    detail: Tensor
    """(N, P, CELLS^2 + E): each pixel's shares in the patch's cells, and then its embedding."""
    gates: Tensor
    """(N, P, trained rows): the probabilities of the trained rows."""
    margins: Tensor
    """(G, N, P): the fitted rows' logits less the best other row's. Where a class was not looked
    for, an unlabelled pixel says nothing of it, and the margin is minus infinity."""
    rivals: Tensor
    """(N, P): the best row that is not being fitted."""
    rows: Tensor
    """(N, P): the label's row, which is 0 for an unlabelled pixel."""
    weights: Tensor
    """(N,): the share of its photo that a patch stands for, leaving out ignored pixels."""

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        model: Segmenter,
        fitted: Sequence[int],
        features: Tensor,
        detail: Tensor,
        rows: Tensor,
        weights: Tensor,
    ) -> "Examples":
        network = model.part(Dino)
        assert network.head.grafts
        with model.arithmetic():
            head_output = network.read(features)
            basis = head_output.basis()
            outputs: list[PatchLogits] = [head_output.patch_logits, network.head.grafts(basis)]
        trained, changes = (detail @ torch.cat(patch_logits, dim=2).mT for patch_logits in outputs)
        logits = network.every_row(trained, changes)
        own = rows.new_tensor(fitted)
        best, rivals = logits.index_fill(2, own, -torch.inf).max(dim=2)
        margins = logits.permute(2, 0, 1)[own] - best
        return cls(features, *basis, detail, trained.softmax(2), margins, rivals, rows, weights)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        names = (field.name for field in fields(cls))
        return cls(*(torch.cat([vars(p)[n] for p in parts], int(n == "margins")) for n in names))

    def labelled_as(self, rows: Sequence[int]) -> Tensor:
        """(len(rows), N, P): whether a pixel has each of those labels."""
        return self.rows == self.rows.new_tensor(rows)[:, None, None]

    def __len__(self) -> int:
        return len(self.weights)


@torch.no_grad()
def draw_examples(
    model: Segmenter, sample: Sample, classes: Sequence[str], count: int, rng: np.random.Generator
) -> Examples:
    """Draw about `count` patches from a sample of the working size, for a fit of `classes`."""
    network, rows = model.part(Dino), model.rows
    patch, own = network.patch, [rows[segment.name] for segment in sample.labels.segments]
    truth = sample.labels.paint(own, unlabelled=0, ignore=IGNORED_ROW)
    down, across = (side // patch for side in truth.shape)
    truth = truth.reshape(down, patch, across, patch).swapaxes(1, 2).reshape(down, across, -1)
    chances = _chances(truth.max(axis=2), count)
    ys, xs = (rng.random(chances.shape) < chances).nonzero()
    places, usable = _places(truth[ys, xs], rng)

    image = torch.from_numpy(sample.image).permute(2, 0, 1).to(model.device)
    padded = np.pad(sample.image, [(WINDOW // 2,) * 2] * 2 + [(0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (WINDOW, WINDOW), (0, 1))
    windows = windows[ys[:, None] * patch + places // patch, xs[:, None] * patch + places % patch]
    features = torch.empty(
        down, across, network.channels, dtype=torch.bfloat16, device=image.device
    )
    with model.arithmetic():
        for (vertical, horizontal), found, _ in network.tiles(image):
            features[vertical.core(1), horizontal.core(1)] = found
        pixels = network.embedding(torch.from_numpy(windows).flatten(2).to(image.device))

    detail = torch.cat([network.cell_shares.T[places], pixels], dim=2)
    labels = torch.from_numpy(np.take_along_axis(truth[ys, xs], places, 1)).to(image.device).long()
    weights = torch.from_numpy(usable / chances[ys, xs]).float().to(image.device)
    fitted = [rows[name] for name in classes]
    examples = Examples.of(model, fitted, features[ys, xs], detail, labels, weights / weights.sum())
    for column, name in enumerate(classes):
        if name not in sample.labels.labelled:
            examples.margins[column].masked_fill_(labels == 0, -torch.inf)
    return examples


def _chances(highest: np.ndarray, count: int) -> np.ndarray:
    """Each patch's chance to be drawn, given the highest row among its pixels' labels."""
    labelled = torch.from_numpy(highest > 0)
    near = functional.max_pool2d(labelled[None].float(), 3, 1, 1)[0].bool().numpy()
    chances = np.zeros(highest.shape)
    groups = (highest > 0, (highest == 0) & near, (highest == 0) & ~near)
    total = sum(share for share, group in zip(SHARES, groups, strict=True) if group.any())
    for share, group in zip(SHARES, groups, strict=True):
        # Each class gets an equal part, so that a small one is not lost beside a large one.
        _, kinds, sizes = np.unique(highest[group], return_inverse=True, return_counts=True)
        chances[group] = count * share / (total * len(sizes) * sizes[kinds])
    return chances.clip(max=1)


def _places(truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Pixels spread over the usable ones of each patch (N, patch^2), and how many those are."""
    ignored = truth == IGNORED_ROW
    order, usable = ignored.argsort(axis=1, kind="stable"), (~ignored).sum(axis=1)
    spread = (np.arange(PIXELS_A_PATCH) + rng.random((len(truth), PIXELS_A_PATCH))) / PIXELS_A_PATCH
    return np.take_along_axis(order, (spread * usable[:, None]).astype(int), 1), usable
