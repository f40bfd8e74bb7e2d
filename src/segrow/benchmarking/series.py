"""`bench`: one run, or one for each seed and class order, with their means and spreads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import stdev
from typing import Any

from segrow.benchmarking.dry_run import describe_run
from segrow.benchmarking.folders import check_run
from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.benchmarking.run import RunPlan, plan_run, run_once, write_results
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
    out: PathLike | None = None,
    *,
    holdout: int | None = None,
    seeds: int = 1,
    orders: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> Tree:
    """Run `methods` through `recipe`, and return what is also written to `out`/results.json.

    A method may carry settings of its own: "saf@saf.alpha=0.1". For choosing settings, `holdout`
    N scores on one Nth of the training split, which is then not trained on. With several `seeds`
    or with `orders`, each run has a folder in `out`, and the results are their means.

    A `dry_run` needs no `out`. It returns each step's resolved settings and estimated time.
    """
    if out is None and not dry_run:
        raise SegrowError("Name a folder for the run with --out.")
    root, chosen, given = Path(out or "").expanduser(), find_recipe(recipe), merge(settings)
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
    planned = {}
    for (prefix, ordered), count in product((scenarios or {"": scenario}).items(), range(seeds)):
        own = given if single else given | {"seed": training.seed + count}
        planned[root if single else root / f"{prefix}seed-{own['seed']}"] = ordered, own

    def plan_in(folder: Path) -> RunPlan:
        ordered, own = planned[folder]
        configs = {name: resolve_configs(chosen, own, name, names) for name in names}
        return plan_run(ordered, configs, data, holdout, folder)

    if dry_run:
        described = describe_run(plan_in(next(iter(planned))))
        each = sum(step["estimated_seconds"] for one in described.values() for step in one["steps"])
        totals = {"runs": len(planned), "estimated_seconds": each * len(planned)}
        return {"recipe": chosen.name, **totals, "methods": described}
    ours = any(root.glob(f"{'' if single else '*seed-*/'}*/step-1/{MANIFEST}"))
    check = partial(check_run, root, list(planned), names, overwrite=overwrite)
    with (
        launched_processes(training),
        claimed(root, overwrite=overwrite, ours=ours, check=check) as workspace,
    ):
        runs = {
            folder.name: run_once(chosen.name, plan_in(folder), replace(workspace, out=folder))
            for folder in planned
        }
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
    steps = [_mean_row(rows) for rows in zip(*(run["steps"] for run in runs), strict=True)]
    ends = [run["steps"][-1] | {"avg": run["avg"]} for run in runs]
    spread: Tree = {group: _spread(end[group] for end in ends) for group in GROUPS}
    if domains := ends[0].get("domains"):
        spread["domains"] = {d: _spread(end["domains"][d]["all"] for end in ends) for d in domains}
    average = mean(end["avg"] for end in ends)
    return {"model": runs[0]["model"], "avg": average, "spread": spread, "steps": steps}


def _mean_row(rows: Sequence[Tree]) -> Tree:
    first, names = rows[0], dict.fromkeys(name for row in rows for name in row["classes"])
    means: Tree = {key: mean(row[key] for row in rows) for key in AVERAGED if key in first}
    means |= {key: first[key] for key in ("metric", "trained_on") if key in first}
    means["classes"] = {name: mean(row["classes"].get(name) for row in rows) for name in names}
    if domains := first.get("domains"):
        means["domains"] = {d: _mean_row([row["domains"][d] for row in rows]) for d in domains}
    return means


def _spread(scores: Iterable[float | None]) -> float | None:
    present = [score for score in scores if score is not None]
    return stdev(present) if len(present) > 1 else None
