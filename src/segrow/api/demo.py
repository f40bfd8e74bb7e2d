"""`demo`: the whole story on generated street scenes."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from segrow.api.model import Model, load, train
from segrow.data.loading import open_for_showing
from segrow.data.names import BACKGROUND
from segrow.data.sample import Sample
from segrow.data.streets import CLASSES, OBJECTS, street_scene, write_plain
from segrow.metrics.scores import Scores
from segrow.metrics.tables import Table, as_text, figure
from segrow.models.folder import check_replaceable, is_model
from segrow.report.subjects import Subject
from segrow.report.writing import write_page
from segrow.utils.files import PathLike, visible_entries
from segrow.utils.settings import Tree
from segrow.utils.workspace import claimed
from segrow.utils.workspace.checksums import not_replaced
from segrow.utils.workspace.folders import OutputFolder

NEW_CLASS, RARE_CLASS = "cone", "cyclist"
MODELS = ("before", "before-saf", "finetune", "graft", "saf")
DINO: Tree = {"model": "dino-s"}
DEEPLAB: Tree = {"model": "deeplabv3-r18", "network": {"pretrained": False}, "iterations": 400}
"""SAF is at home on a network that trains whole. Scenes this simple need no pretrained one."""
SAF: Tree = {"method": "saf"}
STORY = (
    "These street scenes are generated, not photographed. A model learned seven classes. It was "
    "then shown 30 new images in which only cones are labelled and no cyclist appears."
)
COMMANDS = """segrow train my-data --out model
segrow learn model my-new-class --out model-2
segrow predict model-2 photos --out predictions"""


def demo(out: PathLike = "segrow-demo", *, overwrite: bool = False, device: str = "auto") -> str:
    """Generate scenes, train, add a class in three ways, and write report.html.

    Returns the summary as text. Models that an earlier run finished are reused.
    """
    folder = Path(out).expanduser()
    data = OutputFolder(folder / "data")

    def check() -> None:
        OutputFolder(folder).check_folders(["data", *MODELS])
        if data.path.is_dir() and not data.index() and (theirs := visible_entries(data.path)):
            raise not_replaced(theirs)
        data.check(data.written())
        for name in MODELS:
            if overwrite or not is_model(folder / name):
                check_replaceable(folder / name)

    with claimed(folder, overwrite=overwrite, ours=bool(data.index()), check=check):
        with data.staged() as stage:
            _write_scenes(stage)
            data.commit(stage, {})
        return _tell_story(folder, overwrite, device)


def _tell_story(folder: Path, overwrite: bool, device: str) -> str:
    streets, cones = folder / "data" / "streets", folder / "data" / "cones"

    def finished(name: str, make: Callable[[], Model]) -> Model:
        if overwrite or not is_model(folder / name):
            make().save(folder / name, overwrite=True)
        return load(folder / name, device=device)

    old_classes = [name for name in CLASSES if name != NEW_CLASS]
    first = partial(train, streets, classes=old_classes, device=device)
    before = finished("before", partial(first, **DINO))
    before_saf = finished("before-saf", partial(first, **SAF | DEEPLAB))
    learn: Tree = {"data": cones, "device": device, "trial_share": 0}
    models = {
        "before": before,
        "finetune": finished("finetune", partial(before.learn, method="finetune", **learn)),
        "graft": finished("graft", partial(before.learn, **learn)),
        "before saf": before_saf,
        "saf": finished("saf", partial(before_saf.learn, **SAF, **learn)),
    }

    scores = {name: model.evaluate(streets) for name, model in models.items()}
    starts = {"finetune": "before", "saf": "before saf", "graft": "before"}
    subjects = [_subject(name, [start, name], models, scores) for name, start in starts.items()]
    shown = open_for_showing(streets, None, None, ())
    page = write_page(
        folder / "report.html", subjects, shown, title="Adding a class", opening=STORY
    )
    where = f"The report, which shows the generated photos before and after: {page}"
    own = f"On your own data, in the form of {streets}:\n{COMMANDS}"
    label = ["label", cones / "images", "--out", folder / "clicked", "--model", folder / "before"]
    clicking = (
        "To teach cones yourself, by clicking on these photos, install the extra `label` and run:\n"
        f"segrow {shlex.join(map(str, label))}"
    )
    return "\n\n".join([STORY, as_text(_table(scores)), _outcome(scores), where, clicking, own])


def _write_scenes(root: Path) -> None:
    rng = np.random.default_rng(0)

    def scenes(count: int, without: str | None = None) -> list[Sample]:
        objects = [name for name in OBJECTS if name != without]
        return [street_scene(rng, objects) for _ in range(count)]

    held_out = scenes(24)
    write_plain(root / "streets", "train", scenes(64, without=NEW_CLASS), CLASSES)
    write_plain(root / "streets", "val", held_out, CLASSES)
    write_plain(root / "cones", "", scenes(30, without=RARE_CLASS), (BACKGROUND, NEW_CLASS))


def _table(scores: Mapping[str, Scores]) -> Table:
    columns = scores.values()
    return [
        ("IoU", *scores),
        *((name, *(figure(s.classes.get(name)) for s in columns)) for name in CLASSES),
        ("old classes", *(figure(s.base) for s in columns)),
    ]


def _outcome(scores: Mapping[str, Scores]) -> str:
    old = {name: figure(s.base) for name, s in scores.items()}
    rare = {name: figure(s.classes[RARE_CLASS]) for name, s in scores.items()}
    return (
        f"The old classes began at {old['before']} mIoU. Fine-tuning left them at "
        f"{old['finetune']}. Graft, the default, which stores no pixels, kept {old['graft']}, with "
        f"cyclists at {rare['graft']}. SAF replays stored cut-outs on a DeepLab of its own. That "
        f"went from {old['before saf']} to {old['saf']}, with cyclists at {rare['saf']}."
    )


def _subject(
    name: str, stages: Sequence[str], models: Mapping[str, Model], scores: Mapping[str, Scores]
) -> Subject:
    before, after = (models[stage]._state for stage in stages)
    steps = [
        scores[stage].as_json() | {"seconds": step.seconds, "memory_bytes": step.memory_bytes}
        for stage, step in zip(stages, after.steps, strict=True)
    ]
    return Subject(name, steps, lambda: (before.segmenter, after))
