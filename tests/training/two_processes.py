"""Run by torchrun for test_distributed.py: every family learns a class, and each rank reports."""

import json
import os
import sys
from pathlib import Path

from helpers import QUICK, TINY, TINY_DINO, TINY_QUERY_NETWORK

import segrow
from segrow.data.streets import CLASSES
from segrow.training import loop

QUERIES = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK}
METHODS = {
    "graft": {"network": TINY_DINO},
    "saf+mib": TINY,
    "saf-plus": TINY,
    "replay": TINY,
    "simcis-plus": QUERIES,
    "pseudo": QUERIES | {"network": TINY_QUERY_NETWORK | {"form": "learned"}},
}

if __name__ == "__main__":
    streets, out = map(Path, sys.argv[1:])
    notes, load, seen = {}, loop._load, []

    def noting(*arguments):
        seen.append(load(*arguments))
        return seen[-1]

    loop._load = noting
    for method, settings in METHODS.items():
        quick = QUICK | {"method": method}
        model = segrow.train(streets, classes=CLASSES[:-1], **settings, **quick)
        model = model.learn(streets, classes=CLASSES[-1], out=out / method, **quick)
        notes[method] = [model._state.digest(), model.steps[-1].scores]
    notes["batches"] = [[len(batch.ids), batch.ids.sum().item()] for batch in seen]
    scenario = {"protocol": "overlapped", "classes": CLASSES, "steps": [7, 1], "exclusive": []}
    notes["bench"] = segrow.bench(
        "camvid-7-1",
        streets,
        "mib,saf",
        out / "run",
        scenario=scenario,
        saf={"foreground": "car"},
        **TINY,
        **QUICK,
    )
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(notes))
