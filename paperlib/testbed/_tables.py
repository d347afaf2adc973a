"""A sweep's table: its row for a run, the same by group, and as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from paperlib.workspace.store import Run

RESULTS = ["seed", "accuracy", "halting_step", "updates", "seconds", "folder"]

_DIGITS = {"accuracy": 3, "halting_step": 2, "mean_steps": 2}
_SPELT = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"}
_LATEX |= {c: f"\\text{name}{{}}" for c, name in (_SPELT | {"|": "bar"}).items()}


def outcome(run: Run) -> dict[str, Any]:
    worst = _groups(run).sort_values("accuracy", kind="stable")
    return {
        "seed": run.config.seed,
        "accuracy": run.accuracy("test"),
        "halting_step": run.scores.query("split == 'test'").steps.mean(),
        "updates": run.record["steps"],
        "seconds": run.record["seconds"],
        "stopped": run.record["stopped"],
        "worst_group": worst.group.iloc[0],
        "worst_accuracy": worst.accuracy.iloc[0],
        "folder": str(run.folder),
    }


def options_of(table: pd.DataFrame) -> list[str]:
    """The columns that tell a sweep's variants apart."""
    if not isinstance(table, pd.DataFrame) or "seed" not in table or table.empty:
        raise ValueError("expected rows of the table that paperlib.sweep returns, with their seed")
    first = list(takewhile(lambda column: column not in RESULTS, table))
    return first + [x for x in table.attrs.get("options", ()) if x in table and x not in first]


def for_each_run(table: pd.DataFrame, measure: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
    """The rows that `measure` gives for each run of a sweep, after the sweep's own columns."""
    own = [*options_of(table), "seed"]
    if "folder" not in table:
        raise ValueError("the table has no `folder` column, which says where its runs are")
    table = table.reset_index(drop=True)
    measured = pd.concat([measure(Run.open(Path(x))) for x in table.folder], keys=table.index)
    renamed = table[own].rename(columns={name: f"model_{name}" for name in measured})
    rows = renamed.join(measured.droplevel(1)).reset_index(drop=True)
    rows.attrs = table.attrs
    return rows


def by_group(table: pd.DataFrame) -> pd.DataFrame:
    """For each run of a sweep and each group of its test data: accuracy, halting_step and n."""
    return for_each_run(table, _groups)


def _groups(run: Run) -> pd.DataFrame:
    rows = run.scores.query("split == 'test'")
    if "group" not in rows:
        rows = rows.sort_values(["depth", "n_equations"])
        labels = [f"depth {a} of {b}" for a, b in zip(rows.depth, rows.n_equations, strict=True)]
        rows = rows.assign(group=labels)
    elif rows.group.fillna("").str.fullmatch(r"0|[1-9][0-9]{0,17}").all():  # 007 stays text
        rows = rows.astype({"group": int}).sort_values("group")
    else:
        rows = rows.fillna({"group": "all"})
    scores = {"accuracy": ("correct", "mean"), "halting_step": ("steps", "mean")}
    return rows.groupby("group", sort=False).agg(**scores, n=("correct", "size")).reset_index()


def to_latex(table: pd.DataFrame) -> str:
    """A table from `sweep`, `by_group` or `tradeoff` as a `tabular`, with mean ± sd over seeds.

    A column that is the same in every row is left out, but for `model`.
    """
    keys = [*options_of(table), *(name for name in ("group", "exit", "threshold") if name in table)]
    keys = [k for k in dict.fromkeys(keys) if k == "model" or table[k].map(str).nunique() > 1]
    scores = [name for name in _DIGITS if name in table and table[name].notna().any()]
    lines = [[_escaped(name.replace("_", " ").capitalize()) for name in (*keys, *scores, "seeds")]]
    labels = [table[name].map(_escaped) for name in keys] or [pd.Series("", table.index)]
    for label, rows in table.groupby([each.to_numpy() for each in labels], sort=False):
        if rows.seed.duplicated().any():
            raise ValueError(
                "two rows have the same options and seed; keep the column that differs"
            )
        means = [_mean(rows[name].dropna(), _DIGITS[name]) for name in scores]
        lines.append([*label[: len(keys)], *means, str(len(rows))])
    head, *body = (" & ".join(cells) + r" \\" for cells in lines)
    begin = rf"\begin{{tabular}}{{{'l' * len(keys)}{'r' * (len(scores) + 1)}}}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _mean(values: pd.Series, digits: int) -> str:
    spread = rf" \pm {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"${values.mean():.{digits}f}{spread}$" if len(values) else "--"


def _escaped(value: Any) -> str:
    """After the end of a row, LaTeX would take a leading `[` or `*` as part of that command."""
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return re.sub(r"^[\[*]", r"{\g<0>}", text.translate(str.maketrans(_LATEX)))
