"""The reference of a sweep's options, read from the fields of `config` and their comments."""

from __future__ import annotations

import inspect
import re

import pandas as pd

from paperlib.config import PRESETS, check_choice
from paperlib.workspace._experiments import ROW3
from paperlib.workspace.variants import FIELDS


def options(preset: str = "laptop") -> pd.DataFrame:
    """A row for each option of `sweep`: its part, its meaning, and its default under `preset`."""
    check_choice("preset", preset, PRESETS)
    pretraining, run = PRESETS[preset].run("ponder", ROW3).lineage()
    rows = []
    for part in ("model", "data", "recipe"):
        source = inspect.getsource(type(values := getattr(run, part)))
        for name, meaning in re.findall(r"^    (\w+): .*?(?:  # (.*))?$", source, re.MULTILINE):
            default = repr(getattr(values, name))
            if (earlier := repr(getattr(getattr(pretraining, part), name))) != default:
                default += f"; in pretraining {earlier}"
            if name in FIELDS:
                rows.append((name, part, meaning, default))
    return pd.DataFrame(rows, columns=["option", "part", "meaning", "default"])


def as_markdown(table: pd.DataFrame) -> str:
    """For docs/options.md. GitHub needs a `|` in a table escaped, even in code."""
    lines = ["| Option | Of the | Meaning | Default |", "|---|---|---|---|"]
    for name, part, meaning, default in table.to_numpy():
        code = f"`{default}`".replace("; in pretraining ", "`; in pretraining `").replace(
            "|", r"\|"
        )
        lines.append(f"| `{name}` | {part} | {meaning} | {code} |")
    return "\n".join(lines) + "\n"
