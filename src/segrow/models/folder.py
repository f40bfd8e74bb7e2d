"""Everything that a trained model is, and its folder on disk."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.torch
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator
from safetensors import SafetensorError
from torch import Tensor

from segrow.data.images import Colour
from segrow.data.names import MOST_CLASSES, name_key
from segrow.data.sample import Task
from segrow.inference.host import Host
from segrow.inference.parting import Parting
from segrow.inference.pipeline import Pipeline
from segrow.inference.scales import View
from segrow.models import find_architecture
from segrow.models.backbone_search import with_backbone_found
from segrow.models.devices import find_device
from segrow.models.frozen import FrozenBackbone
from segrow.models.network import seeded
from segrow.models.segmenter import Segmenter
from segrow.models.tensors import flatten, storable, tensor_digest, unflatten
from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, check_document, digest, existing, read_json
from segrow.utils.settings import merge, validate
from segrow.utils.workspace.folders import OutputFolder, current

FORMAT_VERSION = 2
MANIFEST, WEIGHTS, MEMORY = "manifest.json", "weights.safetensors", "memory.safetensors"
HOST, PARTINGS = "host.onnx", "objects.json"
PARTINGS_FORM = TypeAdapter(tuple[Parting, ...])
PIXELS = "pixels"
"""The key under which a memory keeps pixels of training images."""
FORMAT_1_KEYS = {"graft/witnesses": "graft/held_out", "graft/deviation": "graft/std"}
PHOTO_DIGITS, MOST_PHOTOS_RECORDED = 8, 2000

Level = Annotated[int, Field(ge=0, le=255)]
Memory = Mapping[str, Mapping[str, Tensor]]
"""Each component's tensors, by the component's name."""


class Review(BaseModel):
    """What `learn` gained and what it cost. All figures are percentages."""

    source: str
    """The images scored: a `held-out` split, those left out of `trial` runs, or `training` ones."""
    images: int
    metric: str
    learned: dict[str, float | None]
    """The score of each of the step's classes."""
    ranges: dict[str, tuple[float, float]] = {}
    """Where each class's IoU on other photos is likely to lie, if enough of the images show it."""
    photos: dict[str, int] = {}
    """How many of the scored images show each class."""
    was: dict[str, float | None] = {}
    """The old model's score on the same images, for the classes that it had."""
    missed: dict[str, float | None] = {}
    """The share of each one's errors that are its own pixels missed, and not others claimed."""
    moved: dict[str, float | None]
    """How much of each old class's area went to another class, leaving out corrected mistakes."""
    moved_in_memory: dict[str, float | None]
    """How much of each old class's held-out stored features went to another class."""
    before: dict[str, Any] | None = None
    """The old model's scores on the data given to check on."""
    after: dict[str, Any] | None = None


class StepRecord(BaseModel):
    """How one step went."""

    method: str
    classes: tuple[str, ...]
    images: int
    settings: dict[str, Any]
    seconds: float
    memory_bytes: int
    scores: dict[str, Any] | None = None
    """The scores on the held-out split of the step's data, if it has one."""
    review: Review | None = None
    """What the step gained and cost, if `learn` took it."""
    photos: str = ""
    """The digests of the first training photos, by which a report marks them."""
    fingerprint: str | None = None
    """A digest of all that decided the weights, if `bench` took the step."""

    def trained_on(self, photo: str) -> bool:
        """Whether the image with this `photo_digest` is among those on record."""
        return photo[:PHOTO_DIGITS] in self.photos.split()


class LearnedClass(BaseModel):
    name: str
    step: int
    thing: bool = False
    dropped: bool = False
    colour: tuple[Level, Level, Level] | None = None
    """Its colour in the table of the data that it was learned from, or before an edit."""
    category_id: int | None = None
    """The class's number in the data set that it was learned from, if that numbers its classes."""


class Manifest(BaseModel):
    format_version: int
    task: Task
    architecture: str
    network: dict[str, Any]
    background: bool
    classes: list[LearnedClass] = Field(min_length=1, max_length=MOST_CLASSES)
    steps: list[StepRecord] = Field(min_length=1, max_length=MOST_CLASSES)
    holds_pixels: bool
    host_outputs: list[str] | None = Field(None, min_length=1, max_length=MOST_CLASSES)
    """The class of each value that host.onnx gives."""
    views: tuple[View, ...] = ()
    """The sizes of each step's photos, and the scale at which it saw them."""
    sha256: dict[str, str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names, numbers = [one.name for one in self.classes], [one.step for one in self.classes]
        in_order = numbers == sorted(numbers) and numbers[0] == 1 and numbers[-1] <= len(self.steps)
        taught = {name for step in self.steps for name in step.classes}
        if not in_order or taught != set(names) or len(set(map(name_key, names))) < len(names):
            raise ValueError("its list of classes does not fit its steps")
        return self


@dataclass(frozen=True)
class ModelState:
    architecture: str
    segmenter: Segmenter
    steps: tuple[StepRecord, ...]
    memory: Memory
    category_ids: Mapping[str, int] = field(default_factory=dict)
    """The numbers that their data sets give to classes, as COCO's categories have."""
    colours: Mapping[str, Colour] = field(default_factory=dict)

    @property
    def base_classes(self) -> frozenset[str]:
        if self.segmenter.host:
            return frozenset(self.segmenter.host.predicted_classes)
        later = set(self.segmenter.classes) - set(self.steps[0].classes)
        return frozenset(self.segmenter.predicted_classes) - later

    @property
    def holds_pixels(self) -> bool:
        return any(PIXELS in part for part in self.memory.values())

    def pipeline(self) -> Pipeline:
        """What predicts with this model."""
        plain, base = self.segmenter.pipeline(), tuple(sorted(self.base_classes))
        known: Any = {"category_ids": {**self.category_ids}, "colours": {**self.colours}}
        return replace(plain, card=replace(plain.card, base=base, **known))

    def digest(self) -> str:
        """A digest of the weights and the memory."""
        return tensor_digest(flatten({"": self.segmenter.network.state_dict(), **self.memory}))

    def prediction_digest(self) -> str:
        """A digest of all that decides predictions, which saving and moving do not change."""
        segmenter, host = self.segmenter, self.segmenter.host
        parts = [
            tensor_digest(segmenter.network.state_dict()),
            segmenter.network.settings.model_dump(mode="json", exclude={"weights", "revision"}),
            [segmenter.task, segmenter.classes, segmenter.predicted_classes],
            [sorted(segmenter.things), dict(self.category_ids)],
            host and [hashlib.sha256(host.graph).hexdigest(), host.outputs],
        ]
        added = [*map(asdict, segmenter.views), *map(asdict, segmenter.partings)]
        return digest([*parts, *added, *sorted(self.colours.items())])

    def numbered(
        self, previous: "ModelState | None", ids: Mapping[str, int], colours: Mapping[str, Colour]
    ) -> "ModelState":
        """A copy with the ids and colours of `previous`, and the data's for its new classes."""
        kept = dict(previous.category_ids) if previous else {}
        for name in self.steps[-1].classes:
            if name in ids and ids[name] not in kept.values():
                kept.setdefault(name, ids[name])
        old = previous.segmenter.predicted_classes if previous else ()
        # Black would not show, and white is the outlines' colour and that of every binary mask.
        shown = {name: c for name, c in colours.items() if c not in ((0, 0, 0), (255, 255, 255))}
        new = {name: shown[name] for name in self.steps[-1].classes if name in shown.keys() - old}
        return replace(
            self, category_ids=kept, colours={**(previous.colours if previous else {}), **new}
        )

    def noting(self, **changes: Any) -> "ModelState":
        """A copy with more on record about the last step."""
        return replace(self, steps=(*self.steps[:-1], self.steps[-1].model_copy(update=changes)))


def is_model(folder: Path) -> bool:
    return current(folder / MANIFEST).exists()


def check_replaceable(out: Path, *, with_host: bool = False) -> None:
    """Refuse a folder in which saving a model would replace anything but an unchanged model."""
    folder = OutputFolder(out, MANIFEST)
    folder.check([WEIGHTS, MEMORY, PARTINGS, *[HOST] * with_host, *folder.written()])


def save_state(state: ModelState, out: Path) -> None:
    process_group().lead(lambda: _write_folder(state, out))


def _write_folder(state: ModelState, out: Path) -> None:
    segmenter = state.segmenter
    files = {
        WEIGHTS: _serialise(segmenter.network.state_dict()),
        MEMORY: _serialise(flatten(state.memory)),
    }
    if segmenter.host:
        files[HOST] = segmenter.host.graph
    if segmenter.partings:
        files[PARTINGS] = PARTINGS_FORM.dump_json(segmenter.partings)
    first_step = {
        name: number
        for number, step in reversed(list(enumerate(state.steps, 1)))
        for name in step.classes
    }
    network = segmenter.network.settings.model_dump(mode="json")
    # A trained backbone's first weights are not needed again, and their path is private.
    needed = network["weights"] and isinstance(segmenter.network.backbone, FrozenBackbone)
    network["weights"] = str(existing(network["weights"]).absolute()) if needed else None
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        task=segmenter.task,
        architecture=state.architecture,
        network=network,
        background=segmenter.has_background,
        classes=[
            LearnedClass(
                name=name,
                step=first_step[name],
                thing=name in segmenter.things,
                dropped=name in segmenter.dropped,
                colour=state.colours.get(name),
                category_id=state.category_ids.get(name),
            )
            for name in segmenter.classes
        ],
        steps=list(state.steps),
        holds_pixels=state.holds_pixels,
        host_outputs=list(segmenter.host.outputs) if segmenter.host else None,
        views=segmenter.views,
        sha256={},
    )
    OutputFolder(out, MANIFEST).write(files, manifest.model_dump(mode="json"))


def read_manifest(path: PathLike) -> Manifest:
    file = current(existing(path) / MANIFEST)
    _check_inside(file)
    if not file.is_file():
        raise SegrowError(f"{path} is not a segrow model: it has no {MANIFEST}.")
    tree = read_json(file)
    version = tree.get("format_version") if isinstance(tree, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SegrowError(
            f"{path} is in model format {version}, and this segrow reads up to {FORMAT_VERSION}. "
            "Upgrade segrow."
        )
    manifest = check_document(tree, Manifest, file, "a segrow manifest")
    if manifest.format_version == 1 and "patches" in manifest.network:
        manifest.network["smoothing"] = 0  # A dino model of that format predicts without it.
    return manifest


def check_folder(folder: Path) -> Manifest:
    """The manifest, once the other files are found to be whole."""
    manifest = read_manifest(folder)
    for name in (WEIGHTS, MEMORY):
        _read_tensors(folder / name, manifest)
    if manifest.host_outputs:
        _read_checked(folder / HOST, manifest)
    _read_partings(folder, manifest)
    return manifest


def load_state(
    path: PathLike,
    device: str = "auto",
    weights: PathLike | None = None,
    bands: str | Sequence[int] | None = None,
) -> ModelState:
    folder, manifest = existing(path), read_manifest(path)
    architecture = find_architecture(manifest.architecture)
    chosen = merge(manifest.network, {"photos.bands": bands} if bands else {})
    settings = validate(architecture.settings, chosen)
    tensors = _read_tensors(folder / WEIGHTS, manifest)
    settings = with_backbone_found(settings, tensors, folder, weights)
    classes = tuple(learned.name for learned in manifest.classes)
    added = Counter(learned.step for learned in manifest.classes)
    later = [added[number] for number in range(2, len(manifest.steps) + 1)]
    with seeded(0):
        network = architecture.build(settings, added[1], pretrained=False)
    try:
        with seeded(0):
            network.grow_to_fit(later, tensors)
        network.load_state_dict(tensors)
    except (RuntimeError, KeyError, IndexError):
        raise SegrowError(f"{folder / WEIGHTS} does not fit {folder / MANIFEST}.") from None
    stored = _read_tensors(folder / MEMORY, manifest)
    memory = unflatten({FORMAT_1_KEYS.get(key, key): tensor for key, tensor in stored.items()})
    things = frozenset(learned.name for learned in manifest.classes if learned.thing)
    network.to(find_device(device)).eval()
    dropped = frozenset(learned.name for learned in manifest.classes if learned.dropped)
    outputs = manifest.host_outputs
    host = Host(_read_checked(folder / HOST, manifest), tuple(outputs)) if outputs else None
    segmenter = Segmenter(
        network, classes, manifest.background, manifest.task, things, dropped=dropped, host=host
    )
    segmenter = replace(segmenter, views=manifest.views, partings=_read_partings(folder, manifest))
    colours = {one.name: one.colour for one in manifest.classes if one.colour}
    ids = {one.name: one.category_id for one in manifest.classes if one.category_id is not None}
    return ModelState(manifest.architecture, segmenter, tuple(manifest.steps), memory, ids, colours)


def _serialise(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(storable(tensors))


def _read_checked(file: Path, manifest: Manifest) -> bytes:
    _check_inside(file := current(file))
    data = existing(file).read_bytes()
    if hashlib.sha256(data).hexdigest() != manifest.sha256.get(file.name):
        raise SegrowError(f"{file} is damaged: it differs from the checksum in {MANIFEST}.")
    return data


def _read_partings(folder: Path, manifest: Manifest) -> tuple[Parting, ...]:
    if PARTINGS not in manifest.sha256:
        return ()
    try:
        return PARTINGS_FORM.validate_json(_read_checked(folder / PARTINGS, manifest))
    except ValidationError:
        raise SegrowError(f"{folder / PARTINGS} is damaged.") from None


def _read_tensors(file: Path, manifest: Manifest) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(_read_checked(file, manifest))
    except SafetensorError as error:
        raise SegrowError(f"{file} is damaged: {error}.") from None


def _check_inside(file: Path) -> None:
    """A stranger's folder must not lead anywhere else, such as to a private file or a device."""
    if file.is_symlink() or (file.exists() and not file.is_file()):
        raise SegrowError(f"{file} is a link or a special file. A model folder holds plain files.")
