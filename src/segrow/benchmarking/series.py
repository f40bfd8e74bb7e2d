"""`bench`: one run, or one for each seed and class order, with their means and spreads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import stdev
from typing import Any

from segrow.benchmarking.folders import check_run
from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.benchmarking.run import run_once, write_results
from segrow.metrics.scores import mean
from segrow.models.folder import MANIFEST
from segrow.report.results import GROUPS
from segrow.training.launch import launched_processes
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike
from segrow.utils.settings import Tree, merge, split_names
from segrow.utils.workspace import claimed

AVERAGED = ("all", "base", "new", "seconds", "memory_bytes", "iterations", "images")


def bench(
    recipe: PathLike,
    data: PathLike,
    methods: str | Sequence[str],
    out: PathLike,
    *,
    holdout: int | None = None,
    seeds: int = 1,
    orders: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Tree:
    """Run `methods` through `recipe`, and return what is also written to `out`/results.json.

    A method may carry settings of its own: "saf@saf.alpha=0.1". For choosing settings, `holdout`
    N scores on one Nth of the training split, which is then not trained on. With several `seeds`
    or with `orders`, each run has a folder in `out`, and the results are their means.
    """
    root, chosen, given = Path(out).expanduser(), find_recipe(recipe), merge(settings)
    scenario, names = chosen.scenario_with(given.pop("scenario", {})), split_names(methods)
    if not names:
        raise SegrowError("Name at least one method.")
    if seeds < 1 or (orders is not None and orders < 1):
        raise SegrowError("--seeds and --orders must be at least 1.")
    # This checks every method before any work starts.
    firsts = [resolve_configs(chosen, given, name, names)[0] for name in names]
    training = firsts[0].training
    scenarios = {f"order-{k + 1}-": scenario.in_order(k) for k in range(orders or 0)}
    single = seeds == 1 and not scenarios
    ours = any(root.glob(f"{'' if single else '*seed-*/'}*/step-1/{MANIFEST}"))
    planned = {}
    for (prefix, ordered), count in product((scenarios or {"": scenario}).items(), range(seeds)):
        own = given if single else given | {"seed": training.seed + count}
        planned[root if single else root / f"{prefix}seed-{own['seed']}"] = ordered, own
    check = partial(check_run, root, list(planned), names, overwrite=overwrite)
    with (
        launched_processes(training),
        claimed(root, overwrite=overwrite, ours=ours, check=check) as workspace,
    ):
        runs = {}
        for folder, (ordered, own) in planned.items():
            configs = {name: resolve_configs(chosen, own, name, names) for name in names}
            place = replace(workspace, out=folder)
            runs[folder.name] = run_once(chosen.name, ordered, configs, data, holdout, place)
        first, *_ = results = list(runs.values())
        if single:
            return first
        shared = [name for name in first["methods"] if all(name in r["methods"] for r in results)]
        summary = first | {
            "scenario": scenario.model_dump(mode="json"),
            "runs": list(runs),
            "methods": {name: summarise([r["methods"][name] for r in results]) for name in shared},
        }
        write_results(root, summary)
        return summary


def summarise(runs: Sequence[Tree]) -> Tree:
    """One method's means by step, and the standard deviations after the last."""
    steps = [
        {key: mean(row[key] for row in rows) for key in AVERAGED}
        | {
            "metric": rows[0]["metric"],
            "classes": {
                name: mean(row["classes"].get(name) for row in rows)
                for name in dict.fromkeys(name for row in rows for name in row["classes"])
            },
        }
        for rows in zip(*(run["steps"] for run in runs), strict=True)
    ]
    ends = [run["steps"][-1] | {"avg": run["avg"]} for run in runs]
    scores = {group: [end[group] for end in ends if end[group] is not None] for group in GROUPS}
    spread = {group: stdev(own) if len(own) > 1 else None for group, own in scores.items()}
    return {"model": runs[0]["model"], "avg": mean(scores["avg"]), "spread": spread, "steps": steps}
