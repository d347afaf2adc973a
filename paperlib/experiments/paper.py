"""Notebooks 02–05: the paper's own experiments, Table 1 and Figures 3 and 4, under each preset."""

import random
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import product

import pandas as pd

from paperlib import inference, tasks
from paperlib.config import (
    BETAS,
    FAITHFUL,
    FIGURES,
    MODELS,
    PAPER,
    PUBLISHED_SEEDS,
    ROW3,
    ROW4,
    ROW5,
    STUDY_SEEDS,
    TABLE1,
    VERDICT_SEEDS,
    DataConfig,
    Preset,
    RunConfig,
)
from paperlib.experiments import Experiment
from paperlib.report import analysis
from paperlib.runs import trained
from paperlib.runs.lab import Lab
from paperlib.runs.store import Run
from paperlib.runs.variants import Cell, varied
from paperlib.tasks import chains, mixed

PRETRAINING = Experiment("pretraining", PUBLISHED_SEEDS)
TABLE = Experiment("table1", PUBLISHED_SEEDS)


def slow_runs(preset: Preset) -> list[RunConfig]:
    """Table 1 under a preset that takes too long for five seeds, the most telling rows first.
    `faithful` has every cell on three seeds, and any other has Loop on three rows."""
    rows = (ROW4, ROW3, TABLE1[0], ROW5, TABLE1[1])
    if preset is not FAITHFUL:
        return [preset.run("loop", row) for row in rows[:3]]
    return [preset.run(kind, row, seed) for row in rows for kind in MODELS for seed in STUDY_SEEDS]


# Table 1's Ponders, under the strongest and the weakest prior.
TWO_PRIORS = [
    FAITHFUL.run("ponder", row, seed, beta)
    for row, beta, seed in product(TABLE1, (0.1, 0.001), STUDY_SEEDS)
]


def is_full_size(config: RunConfig) -> bool:
    return config.model == replace(PAPER.model, kind="loop")


def table1_by_preset(lab: Lab) -> dict[str, list[Run]]:
    """The committed runs of each preset that has any, with the lab's own in its preset's place."""
    published = Lab()
    narrow = map(Run.open, sorted(published.results.glob("loop-[0-9]*-seed0-*")))
    found = {
        "paper": [run for run in narrow if is_full_size(run.config)],
        "faithful": list(filter(None, published.find(slow_runs(FAITHFUL)))),
        "laptop": TABLE.runs(published),
    }
    return {
        name: runs for name, runs in (found | {lab.preset.name: TABLE.runs(lab)}).items() if runs
    }


@cache  # the three models of a row share each seed's problems
def _shortcuts(data: DataConfig, seed: int) -> tuple[list[bool], dict[str, float]]:
    """Whether each test problem is a twin, and each shortcut's test accuracy."""
    dataset, rules = tasks.build(data, seed), chains.SHORTCUTS.items()
    twins = set(chains.twins(dataset))
    scores = {name: chains.expected_accuracy(rule, dataset.test) for name, rule in rules}
    return [problem in twins for problem in dataset.test], scores


def beside_shortcuts(runs: list[Run]) -> pd.DataFrame:
    """A row for each run: its test accuracy, the same without the test problems that are `twins` of
    a training problem, and the accuracy of each rule that follows no chain."""
    rows = []
    for run in runs:
        is_twin, rules = _shortcuts(run.config.data, run.config.seed)
        test = run.scores.query("split == 'test'").assign(is_twin=is_twin)
        scores = {"accuracy": test.correct.mean(), "twins": test.is_twin.mean()}
        scores["no twins"] = test.correct[~test.is_twin].mean()
        rows.append(analysis.labels(run) | scores | rules)
    return pd.DataFrame(rows)


# Questions of depth 3, by their kind of dummy and their equations. The first is the paper's own.
CASES = {
    "the paper's chain of 4": ("chain", 4),
    "4 equations, one a branch": ("branch", 4),
    "a chain of 5": ("chain", 5),
}


def _measure_lookup(run: Run, count: int) -> pd.DataFrame:
    """Constants start at 1, or a wrongly added dummy could leave the rule right."""
    model, rng, rows = run.model(), random.Random("one look-up"), []
    for case, (kind, size) in CASES.items():
        numbers = (
            rng.choices(range(1, run.config.data.max_constant + 1), k=size) for _ in range(count)
        )
        problems = [mixed.draw(rng, kind, 3, constants) for constants in numbers]
        scored = inference.predict(model, problems).assign(
            rule=[chains.one_lookup(p)[0] for p in problems]
        )
        like_rule = scored.prediction.eq(scored.rule).fillna(False)
        shares = scored.rule.eq(scored.answer).mean(), scored.correct.mean(), like_rule.mean()
        rows.append((case, len(scored), *shares))
    return pd.DataFrame(rows, columns=["problems", "n", "rule_is_right", "accuracy", "like_rule"])


def lookup(lab: Lab) -> pd.DataFrame:
    """Do the shipped models answer like the shortcut `one_lookup`, where that rule is wrong?
    `ponder-general` is the control."""
    runs = [trained.shipped(name) for name in (*MODELS, "ponder-general")]
    return Experiment([], study="lookup", measure=_measure_lookup).table(lab, runs)


# Figures 3 and 4, by what each varies: the problems that it shows.
SHOWN = {"n_equations": "depth == 2", "depth": "n_equations == 4"}

FIRST = Experiment("figures", PUBLISHED_SEEDS)  # seen before the rules of C4 and C5 were written
JUDGED = Experiment("figures", VERDICT_SEEDS)
BETA_SEARCH = [FAITHFUL.run("ponder", FIGURES, 100, beta) for beta in BETAS]
PAPERS_PONDERS = [FAITHFUL.run("ponder", FIGURES, seed) for seed in PUBLISHED_SEEDS]


def ponders_by_preset(lab: Lab) -> dict[str, list[Run]]:
    """The Ponders of Figures 3 and 4: first those of the paper's model, and then the lab's own.
    Unless it chose its seeds, a lab that never trains has those that judge C4 and C5."""
    own = lab.runs("figures") if lab.chose_seeds else JUDGED.runs(lab)
    return {"faithful": Lab().obtain(PAPERS_PONDERS), lab.preset.name: own}


def _measure_halts(run: Run, count: int) -> pd.DataFrame:
    """For each group of Figures 3 and 4 and each step, the share of problems that halt there."""
    problems = tasks.fresh_problems(replace(run.config.data, fresh=count), run.config.seed)
    scored = inference.score(run.model(), problems).query(" or ".join(SHOWN.values()))
    groups = scored.rename(columns={"steps": "step"}).groupby(["depth", "n_equations"])
    shares = groups.step.value_counts(normalize=True, sort=False).rename("share").reset_index()
    return shares.merge(
        groups.agg(n=("correct", "size"), accuracy=("correct", "mean")).reset_index()
    )


def _under(rank: int, regulariser: str, run: RunConfig, preset: Preset) -> RunConfig:
    """With the preset's own β at rank 0, and the paper's others after it, in pretraining too."""
    betas = list(dict.fromkeys([*preset.betas, *BETAS]))
    prior = {"beta": betas[rank], "regulariser": regulariser}
    return varied(run, {"fresh": 0} | prior | {f"pretraining_{k}": x for k, x in prior.items()})


PRIORS = [
    Experiment(
        [Cell("ponder", FIGURES, partial(_under, *x))], VERDICT_SEEDS[:3], "halts", _measure_halts
    )
    for x in ((1, "kl"), (2, "kl"), (0, "linear"))
]


def beta_of(configs: Iterable[RunConfig]) -> str:
    """Such as "β = 0.1", for the Ponders among `configs`."""
    betas = (str(x.recipe.beta) for x in configs if x.model.kind == "ponder")
    return "β = " + " or ".join(dict.fromkeys(betas))


def name_of(experiment: Experiment, lab: Lab) -> str:
    configs = experiment.configs(lab)
    is_linear = configs[0].recipe.regulariser == "linear"
    return "the authors' regulariser" if is_linear else beta_of(configs)


def mean_steps(table: pd.DataFrame, last: int) -> pd.DataFrame:
    """From a table of `PRIORS`: a row for each run and group, with its mean halting step, and the
    share that is `at_ceiling`, which is step `last`."""
    weighted = table.assign(
        steps=table.step * table.share, at_ceiling=table.share * (table.step == last)
    )
    groups = weighted.groupby(["model", "seed", "learnt", "depth", "n_equations"], as_index=False)
    return groups[["steps", "at_ceiling"]].sum()
