"""Sizing, tiles and the arg-max, which PyTorch and ONNX models share."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from segrow.inference import sizing
from segrow.inference.decision import decide
from segrow.inference.sizing import Sizing
from segrow.models.onnx.symbolic import Graph


@pytest.mark.parametrize(
    ("size", "short_side", "enlarge", "expected"),
    [
        ((100, 150), 40, False, (40, 60)),
        ((100, 150), 400, False, (100, 150)),
        ((100, 150), None, True, (100, 150)),
        ((100, 150), 400, True, (400, 600)),
        ((10, 80), 40, True, (20, 160)),
    ],
)
def test_the_working_size_keeps_proportions(size, short_side, enlarge, expected):
    assert Sizing(short_side, enlarge).working(size) == expected


@pytest.mark.parametrize("grid", [(1, 1), (40, 60), (49, 49), (55, 1170), (1, 2500)])
def test_tiles_are_small_and_their_cores_cover_the_grid_once(grid):
    covered = np.zeros(grid, int)
    for down, across in Sizing(patches=1).grid(grid).tiles():
        seen = covered[down.seen(1), across.seen(1)]
        assert seen.size <= sizing.MOST_PATCHES_WHOLE
        seen[down.core_of_seen(), across.core_of_seen()] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize(
    "rule", [Sizing(512, True, cell=32), Sizing(768, cell=14, patches=1200), Sizing(square=70)]
)
def test_a_graph_sizes_and_tiles_as_python_does(rule):
    def numbers(size):
        grid = rule.grid(working := rule.working(size))
        tile = grid.tile(grid.down * grid.across - 1)
        places = [end for one in rule.place(tile, working, size) for end in (one.start, one.stop)]
        return [*working, *grid, *tile[0], *tile[1], *places, *sizing.segmented_size(size)]

    graph = Graph()
    found = graph.integers(*numbers((graph.image.side(0), graph.image.side(1))))
    session = onnxruntime.InferenceSession(graph.model(found=(found, None)).SerializeToString())
    for size in np.exp(np.random.default_rng(0).uniform(0, 8.3, (200, 2))).astype(int).tolist():
        (found,) = session.run(None, {"image": np.empty((*size, 3), np.uint8)})
        assert found.tolist() == numbers(size)


@pytest.mark.parametrize("size", [(20, 24), (3, 4), (11, 5)])
def test_the_arg_max_is_that_of_pytorchs_interpolation(size):
    logits = torch.randn(1, 7, 5, 6, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(logits, size, mode="bilinear")[0].argmax(dim=0)
    assert np.array_equal(decide(logits[0].numpy(), size, range(7)).mask, expected)


def test_predictions_are_scored_without_torch(model, streets, tmp_path):
    model.predict_files(streets / "images" / "val", tmp_path / "out")
    script = (
        "import sys, segrow; segrow.Prediction; "
        "print(segrow.evaluate(*sys.argv[1:]).all, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "out", streets])
    assert printed.decode().split() == [str(model.evaluate(streets).all), "False"]
