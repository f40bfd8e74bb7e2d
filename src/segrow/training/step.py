"""One step: take the teacher, grow the head, begin, train, end."""

import copy
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from segrow.data.dataset import Dataset
from segrow.data.photo_sets import measured, rendered
from segrow.data.sample import LazySamples, Sample
from segrow.data.transforms import Resized, resize_sample
from segrow.inference.sizing import Sizing
from segrow.methods.base import Component, Step, step_rng
from segrow.models.backbones import used_revision
from segrow.models.devices import find_device
from segrow.models.feature_cache import cached_features
from segrow.models.folder import ModelState, StepRecord
from segrow.models.network import seeded
from segrow.models.segmenter import Segmenter
from segrow.training.allocator import keeping_freed_memory
from segrow.training.batches import BatchSource, CropBatches
from segrow.training.checkpoint import Checkpoint
from segrow.training.config import StepConfig
from segrow.training.instances import learn_parting
from segrow.training.loop import fit
from segrow.training.patch_batches import PatchBatches
from segrow.training.views import choose_view, with_roughness
from segrow.utils.progress import log

BATCH_SOURCES: dict[str, type[BatchSource]] = {"crops": CropBatches, "patches": PatchBatches}


@keeping_freed_memory()
@cached_features()
def run_step(
    previous: ModelState | None,
    data: Dataset,
    classes: Sequence[str],
    config: StepConfig,
    trained: Segmenter | None = None,
    *,
    remember: bool = True,
    checkpoint: Checkpoint | None = None,
    components: Sequence[Component] | None = None,
) -> ModelState:
    """Learn `classes` from `data`, whose other labels are never read. `previous` is not changed.

    `trained` is the result of the same first step under another method. With it, only this
    method's memory is left to fill. Without `remember`, the memory is not updated. A caller that
    has more to ask of the method's `components` afterwards passes its own.
    """
    started = time.perf_counter()
    settings, history = config.training, previous.steps if previous else ()
    things = data.thing_classes if settings.task == "panoptic" else frozenset()
    teacher = _teacher(previous.segmenter, config) if previous else None
    components = components or config.components()
    solver = find_solver(components, previous, classes, settings.domain)
    student = (
        teacher.grown(classes, things, settings.seed + len(history), with_rows=not solver)
        if teacher
        else trained or _untrained(data, classes, things, config)
    )
    network = student.network
    photos = measured(network.settings.photos, data)
    revision = network.settings.revision if teacher else used_revision(network.settings)
    network.settings = network.settings.model_copy(update={"photos": photos, "revision": revision})
    data = rendered(data.only(classes), photos)
    view, sizing = choose_view(data, network.sizing, settings.scale)
    views, partings = (teacher.views, teacher.partings) if teacher else ((), ())
    student = replace(student, views=(*views, view), partings=partings)
    source, number = BATCH_SOURCES[network.settings.trains_on], len(history) + 1
    own = _working_samples(data, sizing, source.sample_cache_bytes)
    batches = source(student, own, settings, partial(step_rng, settings.seed, number))
    step = Step(
        number,
        tuple(classes),
        own,
        student,
        teacher,
        settings.seed,
        batches.epoch,
        components,
        settings.domain,
        _changes_domain(previous, classes, settings.domain),
        sum(record.images for record in history),
    )

    # The memory of a method that is not in use now is carried along for later.
    memory = dict(previous.memory if previous else {})
    for component in components:
        if component.name in memory:
            component.remember(memory[component.name])
        elif teacher and component.keeps_memory:
            log.warning("The model has no %s memory, so nothing is replayed.", component.name)

    samples, active = own, components if teacher else []
    for component in active:
        component.begin_step(step)
        samples = component.choose_data(step, samples)
    if solver:
        assert settings.iterations
        network.load_state_dict(solver.solve(settings.iterations).network.state_dict())
    elif not trained:
        with ExitStack() as hooks:
            for component in active:
                hooks.enter_context(component.training(step))
            batches.prepare(samples, active)
            fit(step, batches, active, config, checkpoint)
    for component in components if remember else ():
        component.end_step(step, samples)
        if kept := component.memory():
            memory[component.name] = kept

    if sizing.patches and remember:
        network.eval()
        if not teacher:
            view = with_roughness(view, student.pipeline(), data, sizing)
        parting = learn_parting(student.pipeline(), data, sizing, settings.seed)
        partings = (*partings, parting) if parting else partings
        student = replace(student, views=(*views, view), partings=partings)

    record = StepRecord(
        method=config.method_name,
        classes=step.classes,
        images=len(own),
        settings=config.as_json(),
        seconds=time.perf_counter() - started,
        memory_bytes=sum(tensor.nbytes for part in memory.values() for tensor in part.values()),
    )
    return ModelState(config.model, replace(student, precision="auto"), (*history, record), memory)


def find_solver(
    components: Sequence[Component],
    previous: ModelState | None,
    classes: Sequence[str],
    domain: str,
) -> Component | None:
    """The component that solves the step after `previous`, unless that is trained in the loop."""
    if not previous:
        return None
    guarded = previous.memory if _changes_domain(previous, classes, domain) else ()
    return next((one for one in components if one.solves and one.name not in guarded), None)


def _changes_domain(previous: ModelState | None, classes: Sequence[str], domain: str) -> bool:
    if not (previous and domain):
        return False
    is_new = all(record.settings.get("domain") != domain for record in previous.steps)
    return is_new and not set(classes).isdisjoint(previous.segmenter.classes)


def _untrained(
    data: Dataset, classes: Sequence[str], things: frozenset[str], config: StepConfig
) -> Segmenter:
    settings, device = config.network, find_device(config.training.device)
    with seeded(config.training.seed):
        network = config.architecture.build(settings, len(classes), pretrained=settings.pretrained)
    return Segmenter(
        network.to(device),
        tuple(classes),
        data.has_background,
        config.training.task,
        things.intersection(classes),
        config.training.precision,
    )


def _teacher(segmenter: Segmenter, config: StepConfig) -> Segmenter:
    network, device = segmenter.network, find_device(config.training.device)
    if segmenter.device != device:
        network = copy.deepcopy(network).to(device)
    return replace(segmenter, network=network.eval(), precision=config.training.precision)


def _working_samples(data: Dataset, sizing: Sizing, room: int) -> Sequence[Sample]:
    """The samples at their working size, of which `room` bytes stay decoded."""
    cache: dict[int, Sample] = {}

    def make(index: int) -> Sample:
        nonlocal room
        if index in cache:
            return cache[index]
        sample = data[index]
        resize = resize_sample if sizing.square or sizing.patches else Resized.of
        sample = resize(sample, sizing.working(sample.image.shape[:2]))
        held = (sample, sample.original) if isinstance(sample, Resized) else (sample,)
        room -= sum(one.image.nbytes + one.labels.ids.nbytes for one in held)
        if room > 0:
            cache[index] = sample
        return sample

    return LazySamples(len(data), make)
