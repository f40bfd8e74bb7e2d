"""Prints pip constraints that pin each dependency to the least version in pyproject.toml."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if least := re.match(r"([\w.-]+)[^;]*?>=\s*([\w.]+)", requirement):
            print(f"{least[1]}=={least[2]}")
