import sys
from types import SimpleNamespace

import pytest
from helpers import BRIEF, QUICK, TINY, TINY_DINO, blocks, named, scenes

import segrow
from segrow.cli import main
from segrow.data.streets import CLASSES, OBJECTS, write_plain
from segrow.utils.progress import log


@pytest.fixture(autouse=True, scope="session")
def _own_feature_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGROW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    """Every class is labelled. Six training images show cyclists, and the other six cones."""
    root = tmp_path_factory.mktemp("streets")
    training = scenes(6, ["car", "cyclist"]) + scenes(6, ["car", "cone"], seed=1)
    write_plain(root, "train", training, CLASSES)
    write_plain(root, "val", scenes(4, OBJECTS, seed=2), CLASSES)
    return root


@pytest.fixture(scope="session")
def cones(tmp_path_factory):
    root = tmp_path_factory.mktemp("cones")
    write_plain(root, "", scenes(5, ["car", "cone"], seed=3), ["background", "cone"])
    return root


@pytest.fixture(scope="session")
def model(streets):
    """Knows all but cones, well enough that its predictions vary."""
    settings = QUICK | {"iterations": 40, "learning_rate": 0.01, "method": "saf+mib"}
    return segrow.train(streets, classes=CLASSES[:-1], **TINY, **settings)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "streets"
    model.save(folder)
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    monkeypatch.setattr(log, "handlers", [])  # The command's own writes to this test's stderr.

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["segrow", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def street_model(streets):
    return segrow.train(streets, classes=CLASSES[:-1], network=TINY_DINO, **BRIEF)


@pytest.fixture(scope="session")
def street_folder(street_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino") / "model"
    street_model.save(folder)
    return folder


@pytest.fixture(scope="session")
def lemons():
    data = blocks(["wall", "grass", "lemon"], named("grass", "lemon"))
    # The squares end where patches do, and a random backbone finds no edge to sharpen a blur with.
    return segrow.train(data, network=TINY_DINO | {"smoothing": 0}, **BRIEF)
