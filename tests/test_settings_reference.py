"""docs/settings.md names every typed setting and no other, with its true default."""

import re
from pathlib import Path

import pytest
import yaml

from segrow.benchmarking.recipes import Scenario
from segrow.methods import all_components
from segrow.models import ARCHITECTURES, DEFAULT_ARCHITECTURE
from segrow.training.config import StepConfig, TrainingSettings
from segrow.utils.settings import dotted_keys

PAGE = (Path(__file__).parents[1] / "docs" / "settings.md").read_text("utf-8")
COLUMNS = ("dino-s", "deeplabv3-r18", "mask2former-r50", "mask2former-dino-s")
LITERAL = r"-?\d[\d.e-]*|true|false|`[\w-]+`"


def rows(section):
    """The cells of each row, in the section's tables of keys."""
    text = PAGE.split(f"\n## {section}\n")[1].split("\n## ")[0]
    for table in re.findall(r"^\| Key .*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        for line in table.splitlines():
            keys, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            yield re.findall(r"`([\w.]+)`", keys), cells


def literals(cell):
    """A cell's values, if it holds nothing but numbers, booleans and names."""
    parts = cell.split(", ")
    if not all(re.fullmatch(LITERAL, part) for part in parts):
        return []
    return [float(p) if p[-1].isdigit() else yaml.safe_load(p.strip("`")) for p in parts]


def kinds(section):
    """The section's typed settings, each with the prefix of its keys."""
    return {
        "Training": [("", TrainingSettings)],
        "Network": [("", architecture.settings) for architecture in ARCHITECTURES.values()],
        "Methods": [(f"{name}.", kind.settings_type) for name, kind in all_components().items()],
        "Recipes": [("", Scenario)],
    }[section]


@pytest.mark.parametrize("section", ["Training", "Network", "Methods", "Recipes"])
def test_the_keys_are_those_of_the_typed_settings(section):
    typed = {prefix + key for prefix, kind in kinds(section) for key in dotted_keys(kind)}
    assert {key for keys, _ in rows(section) for key in keys} - {"model"} == typed


@pytest.mark.parametrize("section", ["Training", "Network", "Methods"])
def test_the_defaults_are_those_of_the_typed_settings(section):
    defaults, compared = {"model": [DEFAULT_ARCHITECTURE]}, 0
    for prefix, kind in kinds(section):
        for key, field in kind.model_fields.items():
            defaults.setdefault(prefix + key, []).append(field.default)
    for keys, cells in rows(section):
        if len(cells) == 2 and len(values := literals(cells[0])) in (1, len(keys)):
            for key, value in zip(keys, values * len(keys), strict=False):
                assert value in defaults[key] or defaults[key] == [None], key
                compared += 1
    assert compared > 5


@pytest.mark.parametrize("model", COLUMNS)
def test_each_models_column_is_what_its_steps_resolve_to(model):
    steps = [StepConfig.resolve({"model": model}, first=first).training for first in (True, False)]
    columns = [(keys[0], cells) for keys, cells in rows("Training") if len(cells) > len(COLUMNS)]
    assert len(columns) > 10
    for key, cells in columns:
        resolved = [getattr(step, key) for step in steps]
        if (values := literals(cells[COLUMNS.index(model)])) and None not in resolved:
            assert resolved == [values[0], values[-1]], key
