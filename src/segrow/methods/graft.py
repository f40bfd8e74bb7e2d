"""Graft: a new branch on a head that stays as it is, kept in check by stored features."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.component import IGNORED_ROW, PATCH, Batch, Component, Forward, Step
from segrow.methods.feature_memory import FeatureMemory, places_in_class
from segrow.models.dino.network import Dino, Patches
from segrow.models.transfer import send
from segrow.settings import Settings

DEFAULT_KILOBYTES = (48.0, 3900.0)
SURVEYED_BATCHES = 16
PIXELS_REPLAYED = 4
NOTICEABLE_SHARE = 0.01


class GraftSettings(Settings):
    strict: bool = False
    """Leave the old classes' logits exactly as they are."""
    weight: float = Field(0.2, ge=0)
    """Of each old class that the new images lack. All their own pixels together weigh 1."""
    exponent: float = Field(1, ge=0)
    """How quickly that weight falls for a class that they do show."""
    background_weight: float = Field(3, ge=0)
    doubt: float = Field(0.2, ge=0, le=1)
    """How likely a stored feature's label is, given that it truly is of a new class."""
    doubt_from: float = Field(0.25, ge=0, le=1)
    """The share of the step after which `doubt` applies."""
    class_kilobytes: float | None = Field(None, ge=0, le=1e5)
    """Of memory. By default as many as before, at first 48."""
    shared_kilobytes: float | None = Field(None, ge=0, le=1e6)
    """The same for the part that all classes share, at first 3900."""


class Graft(Component):
    name = "graft"
    families = (PATCH,)
    settings_type = GraftSettings
    keeps_memory = True
    settings: GraftSettings

    def __init__(self, settings: GraftSettings) -> None:
        super().__init__(settings)
        self.store: FeatureMemory | None = None
        self._settle_sizes(DEFAULT_KILOBYTES)

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        self.store = FeatureMemory.load(memory)
        self._settle_sizes(memory["kilobytes"].tolist())

    def memory(self) -> dict[str, Tensor]:
        return vars(self.store) | {"kilobytes": torch.tensor(self._sizes)} if self.store else {}

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        assert self.store
        quotas = torch.full((2**15,), len(self.store.rows))
        self.store = self.store.within(quotas.index_fill(0, torch.tensor(rows).long(), 0))

    def begin_step(self, step: Step) -> None:
        assert step.teacher
        assert isinstance(step.student.network, Dino)
        if self.settings.strict:
            step.refuse_known_classes("graft-strict", "Use --method graft, or name")
        step.student.network.train_only_newest_branch(adjusts_old_rows=not self.settings.strict)
        self._student, self._teacher = step.student, step.teacher
        self._weights = self._replay_weights(step, self.store) if self.store else np.zeros(0)

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        if not (self.store and (total := float(self._weights.sum()))):
            return {}
        assert isinstance(batch.images, Patches)
        _, windows, places, _ = batch.images
        rng = np.random.default_rng(batch.seed)
        drawn = rng.choice(len(self._weights), len(windows), p=self._weights / total)
        features = send(self.store.features(torch.from_numpy(drawn)), windows.device)
        # No pixels are stored. Borrowed ones serve, since the old model is asked about them too.
        patches = Patches(features, windows[:, :PIXELS_REPLAYED], places[:PIXELS_REPLAYED])
        ours, theirs = self._student.network(patches).logits, self._teacher.run(patches).logits
        # A lookalike must have time to be told apart before it may pass for the new class.
        doubt = self.settings.doubt * (batch.progress >= self.settings.doubt_from)
        return {"replay": total * replay_loss(ours, theirs, doubt)}

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        store, taken = self.store, torch.zeros(len(step.student.rows), dtype=torch.long)
        features, all_rows = [], []
        for batch in step.epoch():
            assert isinstance(batch.images, Patches)
            own, rows = batch.images.features.cpu(), _first_rows(step, batch)
            store = store or FeatureMemory.empty(own)
            room = (self._quotas(step, store) - taken)[rows]
            kept = (rows != IGNORED_ROW) & (places_in_class(rows) < room)
            taken += rows[kept].bincount(minlength=len(taken))
            features.append(own[kept])
            all_rows.append(rows[kept])
        assert store
        grown = store.with_more(torch.cat(features), torch.cat(all_rows), len(samples))
        self.store = grown.within(self._quotas(step, store))

    def _settle_sizes(self, before: Sequence[float]) -> None:
        asked = (self.settings.class_kilobytes, self.settings.shared_kilobytes)
        self._sizes = [old if new is None else new for old, new in zip(before, asked, strict=True)]

    def _quotas(self, step: Step, store: FeatureMemory) -> Tensor:
        """Features a row. Background, where there is one, gets half of the shared part."""
        (own, shared), student = self._sizes, step.student
        background = shared / 2 * student.has_background
        count = len(student.classes) - len(student.dropped)
        each = own + (shared - background) / count
        kilobytes = [background, *(each * (c not in student.dropped) for c in student.classes)]
        return (torch.tensor(kilobytes) * 1000 / store.bytes_each).long()

    def _replay_weights(self, step: Step, store: FeatureMemory) -> np.ndarray:
        """Each stored feature's weight in the loss."""
        settings, row_count = self.settings, len(step.student.rows)
        seen = zip(range(SURVEYED_BATCHES), step.epoch(), strict=False)
        found = torch.cat([_first_rows(step, batch) for _, batch in seen])
        shares = found[found >= 0].bincount(minlength=row_count).numpy() / len(found)
        weights = settings.weight * (1 + shares / NOTICEABLE_SHARE) ** -settings.exponent
        weights[0] = settings.background_weight
        rows, replayed = store.rows.numpy(), ~store.witnesses.numpy()
        counts = np.bincount(rows[replayed], minlength=row_count)
        return np.asarray((weights / counts.clip(min=1))[rows] * replayed)


def replay_loss(student: Tensor, teacher: Tensor, doubt: float) -> Tensor:
    """From logits (N, rows, 1, P): keep the odds among old classes, and deny the new ones.

    A stored feature may be of a class that nobody had labelled yet. So the cost of giving it to a
    new class is at most -log(doubt), and its pull fades once the new labels have won it.
    """
    old = teacher.shape[1]
    kept = -(teacher.softmax(dim=1) * student[:, :old].log_softmax(dim=1)).sum(dim=1)
    odds = student.new_full((student.shape[1], 1, 1), doubt)
    odds[:old] = 1
    return (kept + student.logsumexp(dim=1) - (student + odds.log()).logsumexp(dim=1)).mean()


def _first_rows(step: Step, batch: Batch) -> Tensor:
    """The row of each patch's first pixel, which is a random one: its label, or the teacher's."""
    assert isinstance(batch.images, Patches)
    rows = batch.pixel_rows()[:, 0, 0]
    if step.teacher:
        features, windows, places, _ = batch.images
        logits = step.teacher.run(Patches(features, windows[:, :1], places[:1])).logits[:, :, 0, 0]
        guesses = logits.masked_fill(batch.labelled[:, : logits.shape[1]], -torch.inf).argmax(dim=1)
        rows = torch.where(rows == 0, guesses, rows)
    return rows.cpu()
