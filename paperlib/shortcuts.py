"""What a model can score without looking up any variable, and whether it answers that way."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pandas as pd

from paperlib import data
from paperlib.analysis import GROUP, labels
from paperlib.problems import Problem, parse
from paperlib.store import Run


def bare_constant(problem: Problem) -> list[int]:
    return [c for e in problem.equations if not e.inputs for c in e.constants]


def sum_of_all(problem: Problem) -> list[int]:
    return [sum(problem.constants)]


def constant_plus_another(problem: Problem) -> list[int]:
    (bare,) = bare_constant(problem)
    return [bare + c for e in problem.equations if e.inputs for c in e.constants] or [bare]


# Each gives its guesses for a chain, all equally likely.
RULES: dict[str, Callable[[Problem], list[int]]] = {
    "bare constant": bare_constant,
    "sum of all": sum_of_all,
    "constant + another": constant_plus_another,
}


def expected_accuracy(rule: Callable[[Problem], list[int]], problems: Sequence[Problem]) -> float:
    """Exact: the chance that a guess is right, averaged over `problems`."""
    chances = ((guesses := rule(p)).count(p.answer) / len(guesses) for p in problems)
    return sum(chances) / len(problems)


def twins(dataset: data.Dataset) -> list[Problem]:
    """The test problems that equal a training problem after renaming and reordering."""
    seen = set(map(data.canonical, dataset.train))
    return [problem for problem in dataset.test if data.canonical(problem) in seen]


def beside_table1(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each run: its test accuracy, the same without twins, and each rule's."""
    rows = []
    for (config, seed), sharing in _by_data(runs).items():
        dataset = data.build(config, seed)
        repeated = set(map(str, twins(dataset)))
        rules = {name: expected_accuracy(rule, dataset.test) for name, rule in RULES.items()}
        for run in sharing:
            test = run.predictions.query("split == 'test'")
            is_twin = test.problem.isin(repeated)
            scores = {"accuracy": test.correct.mean(), "twins": is_twin.mean()}
            rows.append(labels(run) | scores | {"no twins": test.correct[~is_twin].mean()} | rules)
    return pd.DataFrame(rows)


def _by_data(runs: Sequence[Run]) -> dict[tuple[data.DataConfig, int], list[Run]]:
    groups: dict[tuple[data.DataConfig, int], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.config.data, run.config.seed), []).append(run)
    return groups


def followed(scored: pd.DataFrame) -> pd.DataFrame:
    """By seed, depth and equation count: accuracy, and the share of answers that fit each rule."""
    problems, written = list(map(parse, scored.problem)), scored.prediction.fillna(-1)
    fits = {
        name: [number in rule(p) for p, number in zip(problems, written, strict=True)]
        for name, rule in RULES.items()
    }
    groups = scored.assign(accuracy=scored.correct, **fits).groupby(["seed", *GROUP])
    return groups[["accuracy", *RULES]].mean().assign(n=groups.size()).reset_index()


def describe(scored: pd.DataFrame) -> str:
    """The end of a sentence: a model's accuracy, and the rule that fits its answers best."""
    groups, text = followed(scored), f"scores {scored.correct.mean():.3f} in all."
    for size, rows in groups[groups.n_equations > 1].groupby("n_equations"):
        shares = rows[list(RULES)].mul(rows.n, axis=0).sum() / rows.n.sum()
        rule = shares.round(9).idxmax()  # of two rules that agree, the simpler comes first
        text += f' With {size} equations, {shares.max():.0%} of its answers fit "{rule}".'
    return text
