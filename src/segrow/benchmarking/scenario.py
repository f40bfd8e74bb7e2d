"""Dealing a data set's images to the steps of a continual protocol."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

Protocol = Literal["overlapped", "disjoint", "partitioned", "saf"]


@dataclass(frozen=True)
class PlannedStep:
    classes: tuple[str, ...]
    images: tuple[int, ...]
    domains: tuple[str, ...] = ()
    """The domains that the images are from, if the run has domains."""


def group_classes(
    classes: Sequence[str], sizes: Sequence[int], shuffle_from: int | None = None, seed: int = 0
) -> list[tuple[str, ...]]:
    """Cut `classes` into steps of `sizes`, after shuffling those from `shuffle_from` on."""
    order = list(classes)
    if shuffle_from is not None:
        shuffled = np.random.default_rng(seed).permutation(range(shuffle_from, len(order)))
        order[shuffle_from:] = [classes[index] for index in shuffled]
    return [tuple(order[start:end]) for start, end in pairwise(accumulate(sizes, initial=0))]


def plan_steps(
    shown: Sequence[Set[str]],
    groups: Sequence[Sequence[str]],
    protocol: Protocol,
    seed: int = 0,
    exclusive: Collection[str] = (),
) -> list[PlannedStep]:
    """Choose each step's images. `shown` holds the classes that each image shows.

    - overlapped: every image that shows a class of the step.
    - disjoint: the same, without images that show a class of a later step.
    - partitioned: each image goes to the step of one of its classes, drawn uniformly.
    - saf: images that show an `exclusive` class go to step 1, so that those classes never appear
      again. The rest are dealt evenly among the later steps whose classes they show.
    """
    step_of = {name: step for step, group in enumerate(groups) for name in group}
    # One entry a class, so that a step with two of an image's classes is drawn twice as often.
    options = [sorted(step_of[name] for name in classes if name in step_of) for classes in shown]
    rng = np.random.default_rng(seed)
    if protocol == "overlapped":
        chosen = options
    elif protocol == "disjoint":
        chosen = [steps[-1:] for steps in options]
    elif protocol == "partitioned":
        chosen = [[rng.choice(steps)] if steps else [] for steps in options]
    else:
        allowed = [
            set(steps) - {0} if classes.isdisjoint(exclusive) else {0}
            for classes, steps in zip(shown, options, strict=True)
        ]
        chosen = _deal_evenly(allowed, len(groups), rng)
    return [
        PlannedStep(tuple(group), tuple(i for i, steps in enumerate(chosen) if step in steps))
        for step, group in enumerate(groups)
    ]


def plan_visits(
    shown: Sequence[Set[str]],
    image_domains: Sequence[str],
    groups: Sequence[Sequence[str]],
    visits: Sequence[str],
    relabelled: Collection[str],
    choose: Callable[[Sequence[Set[str]], Sequence[Sequence[str]]], list[PlannedStep]],
) -> list[PlannedStep]:
    """Plan steps that each visit a domain. `choose` applies the protocol within one domain.

    The first visit to a `relabelled` domain also labels the known classes that the domain shows.
    """
    plan: dict[int, PlannedStep] = {}
    for domain in dict.fromkeys(visits):
        own = [s if d == domain else set() for s, d in zip(shown, image_domains, strict=True)]
        steps = [step for step, visited in enumerate(visits) if visited == domain]
        labelled = [list(groups[step]) for step in steps]
        if domain in relabelled:
            present = set[str]().union(*own)
            labelled[0][:0] = [n for group in groups[: steps[0]] for n in group if n in present]
        for step, planned in zip(steps, choose(own, labelled), strict=True):
            plan[step] = replace(planned, domains=(domain,))
    return [plan[step] for step in range(len(visits))]


def limit_shots(
    plan: Sequence[PlannedStep], shown: Sequence[Set[str]], shots: int, seed: int = 0
) -> list[PlannedStep]:
    """Leave each later step at most `shots` images of each of its classes, drawn by the seed.

    Only a class that would have no image at all may take one that puts another over the limit.
    """
    limited = [plan[0]]
    for number, step in enumerate(plan[1:], 2):
        order = np.random.default_rng([seed, number]).permutation(step.images).tolist()
        own = {image: shown[image] & set(step.classes) for image in order}
        available = Counter(name for names in own.values() for name in names)
        counts, kept = Counter[str](), set[int]()
        # The rarest first, since its images may use up the others' room.
        for name in sorted(step.classes, key=available.__getitem__):
            candidates = [image for image in order if name in own[image] and image not in kept]
            for image in candidates:
                if all(counts[other] < shots for other in own[image]):
                    kept.add(image)
                    counts.update(own[image])
            if candidates and not counts[name]:
                kept.add(candidates[0])
                counts.update(own[candidates[0]])
        limited.append(replace(step, images=tuple(sorted(kept))))
    return limited


def _deal_evenly(
    allowed: Sequence[set[int]], step_count: int, rng: np.random.Generator
) -> list[list[int]]:
    """Give each image to its emptiest allowed step, the images with least choice first."""
    sizes = [0] * step_count
    chosen: list[list[int]] = [[] for _ in allowed]
    for image in sorted(rng.permutation(len(allowed)), key=lambda image: len(allowed[image])):
        if allowed[image]:
            step = min(sorted(allowed[image]), key=sizes.__getitem__)
            chosen[image] = [step]
            sizes[step] += 1
    return chosen
