"""What a step did to the stored features that no fit has seen."""

import numpy as np
import torch
from numpy.typing import NDArray

from segrow.methods.graft.memory import FeatureMemory
from segrow.models.dino.network import WINDOW, Dino, Patches
from segrow.models.segmenter import Segmenter


def probe_counts(
    memory: FeatureMemory, old: Segmenter, new: Segmenter, colour: NDArray[np.float64]
) -> NDArray[np.int64]:
    """(2, old classes): the held-out features that `old` gets right, and those that `new` loses.

    No pixels are stored, so they are shown in the new class's mean `colour`, as a lookalike is.
    """
    chosen = memory.held_out.nonzero()[:, 0]
    features, truth = memory.features(chosen), memory.rows[chosen].numpy()
    flat = torch.from_numpy(colour).byte().repeat_interleave(WINDOW**2).repeat(len(truth), 1, 1)
    patch = old.part(Dino).patch
    centres = Patches(features, flat, torch.tensor([patch // 2 * (patch + 1)]))
    had, has = (_best_rows(model, centres) == truth for model in (old, new))
    counts = [np.bincount(truth[where], minlength=len(old.rows)) for where in (had, had & ~has)]
    return np.stack(counts)[:, [old.rows[name] for name in old.own_classes]]


def _best_rows(model: Segmenter, patches: Patches) -> NDArray[np.int64]:
    logits = model.run(patches.to(model.device)).logits[:, :, 0, 0]
    rows = [model.rows[name] for name in model.own_classes]
    return np.asarray(np.take(rows, logits[:, rows].argmax(dim=1).cpu()))
