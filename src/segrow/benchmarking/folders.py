"""What `bench` may replace in a run's folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from segrow.models.folder import check_replaceable, is_model
from segrow.report.results import exported
from segrow.report.subjects import RESULTS
from segrow.utils.errors import SegrowError
from segrow.utils.files import json_bytes, read_json
from segrow.utils.workspace.folders import OutputFolder

TABLE_SUFFIXES = (".md", ".csv", ".tex")


def check_run(root: Path, runs: Sequence[Path], methods: Sequence[str], *, overwrite: bool) -> None:
    """Refuse a folder in which these runs could replace a file that is not segrow's, unchanged."""
    OutputFolder(root).check_folders(run.name for run in runs if run != root)
    tables = [Path(RESULTS).with_suffix(suffix).name for suffix in TABLE_SUFFIXES]
    for folder in {root, *runs}:
        _results_folder(folder).check([RESULTS, *tables])
    for run in runs:
        OutputFolder(run).check_folders(methods)
        for step in (step for method in methods for step in (run / method).glob("step-[0-9]*")):
            if step.name.removeprefix("step-").isdecimal() and (overwrite or not is_model(step)):
                OutputFolder(step.parent).check_folders([step.name])
                check_replaceable(step)


def write_result_files(run: Path, results: Mapping[str, Any]) -> None:
    """Write the JSON file and its tables, all at once."""
    _results_folder(run).write(_result_files(results))


def _result_files(results: Mapping[str, Any]) -> dict[str, bytes]:
    tables = {
        Path(RESULTS).with_suffix(suffix).name: text.encode(errors="backslashreplace")
        for suffix, text in exported(results).items()
    }
    return tables | {RESULTS: json_bytes(results)}


def _results_folder(run: Path) -> OutputFolder:
    """The first runs have no index. Their files are known by agreeing with their results."""
    with suppress(SegrowError, LookupError, TypeError, AttributeError, ValueError):
        if not OutputFolder(run).index():
            return OutputFolder(run, unlisted=_result_files(read_json(run / RESULTS)))
    return OutputFolder(run)
