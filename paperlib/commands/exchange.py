"""`paperlib data` and `paperlib score`: the paper's task for models from elsewhere."""

from __future__ import annotations

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any

import pandas as pd

from paperlib import data
from paperlib.config import DataConfig
from paperlib.problems import Problem
from paperlib.report import shortcuts
from paperlib.tasks import _rows as rows
from paperlib.tasks._parser import parse
from paperlib.tasks.chains import why_not_chains


def write_data(setting: str, seed: int, split: str, max_constant: int) -> None:
    """One JSON object a line. A run of this setting and seed has the same split."""
    for problem in getattr(data.make_dataset(setting, seed, max_constant), split):
        print(json.dumps({"input": str(problem), "answer": problem.answer, **problem.group}))


def score(file: str, as_json: bool, columns: rows.Columns = None) -> None:
    """Accuracy in all and by group, beside the shortcuts where the problems are single chains."""
    scored, seen, repeats = [], set(), []
    for place, row in rows.read(file, ("input", "prediction"), columns=columns):
        try:
            problem = parse(row["input"])
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        repeats += [place] * (problem in seen)
        seen.add(problem)
        number = _number(row["prediction"])
        right = {"accuracy": number == problem.answer, "no_number": number is None}
        scored.append(problem.group | right | _shortcuts(problem))
    if not scored:
        raise ValueError(f"{file} has no predictions")
    table = pd.DataFrame(scored)
    total = _summary(table)
    groups: list[dict[str, Any]] = []
    for (depth, size), group in table.groupby(["depth", "n_equations"]):
        groups.append({"depth": int(depth), "n_equations": int(size)} | _summary(group))
    if as_json:
        counts = {"no_number": int(table.no_number.sum()), "repeats": len(repeats)}
        print(json.dumps(total | counts | {"groups": groups}))
        return
    everything = {"depth": "all", "n_equations": "all"} | total
    shown = pd.DataFrame(row | row["shortcuts"] for row in [*groups, everything])
    print(shown.drop(columns="shortcuts").to_string(index=False, float_format="%.3f", na_rep="-"))
    if count := table.no_number.sum():
        print(f"{count:,} prediction(s) are not a number, and count as wrong.")
    if repeats:
        print(f"{len(repeats):,} row(s) repeat a problem, and count again; first {repeats[0]}.")


def _number(text: str) -> Decimal | None:
    """`4275`, `4275.0`, `4275,0`, `4,275`, `4 275` and `４２７５` are one number."""
    digits = "".join(str(unicodedata.decimal(c, c)) for c in text)
    whole = r"[0-9]+|[1-9][0-9]{0,2}(?:[,，'’\s][0-9]{3})+"
    parts = re.fullmatch(rf"([-+]?)({whole})(?:(\.[0-9]*)|,00?)?", digits)
    return parts and Decimal(parts[1] + re.sub(r"\D", "", parts[2]) + (parts[3] or ""))


def _shortcuts(problem: Problem) -> dict[str, float]:
    any_depth = DataConfig((1,) * problem.n_equations)
    if problem.modulus or why_not_chains(problem, any_depth, problem.n_equations, 1):
        return {}
    rules = shortcuts.ALL_RULES.items()
    return {name: shortcuts.expected_accuracy(rule, [problem]) for name, rule in rules}


def _summary(table: pd.DataFrame) -> dict[str, Any]:
    rules = table.reindex(columns=list(shortcuts.ALL_RULES)).mean(skipna=False).dropna()
    return {"n": len(table), "accuracy": float(table.accuracy.mean()), "shortcuts": rules.to_dict()}
