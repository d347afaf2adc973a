"""`11_budget`: PonderNet's gate beside ACT, two exits that need no gate, and a fixed depth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd
import torch

from paperlib import _recorder, evaluation, halting, tasks, tokens
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.report._tables import Study
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

ALLOWED_LOSS = 0.005  # of Loop's validation accuracy
THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9)
CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
TOLERANCES = tuple(round(0.025 * i, 3) for i in range(2, 33))
EXITS = {("confidence exit", x): halting.confident(x) for x in CONFIDENCES}
EXITS |= {("convergence exit", x): halting.converged(x) for x in TOLERANCES}

Rules = Mapping[tuple[str, float], halting.HaltRule]  # by method and threshold


def rules_for(model: Transformer) -> Rules:
    rules = EXITS | {
        ("fixed depth", n + 1): halting.fixed(n + 1) for n in range(model.config.steps)
    }
    if model.config.kind == "ponder":
        rules |= {("PonderNet", x): halting.cumulative(x) for x in THRESHOLDS}
    return rules


def under_rules(model: Transformer, problems: Sequence[Problem], rules: Rules) -> pd.DataFrame:
    """Each rule's mean halting step and accuracy, from one pass over the problems."""
    config, stops, correct = model.config, [], []
    answers = tokens.encode_answers(problems, config.vocabulary, config.answer_length)
    with evaluation.evaluating(model):
        for rows, source in evaluation.batches(model, problems):
            recording = _recorder.record(model, source, config.steps)
            chances = (recording.seen("probabilities", n + 1) for n in range(config.steps))
            right = torch.stack([tokens.spells(each, answers[rows]) for each in chances], dim=1)
            stops.append(torch.stack(list(map(recording.halting_step, rules.values())), dim=1))
            correct.append(right.gather(1, stops[-1] - 1))
    steps, accuracy = (torch.cat(each).double().mean(dim=0).numpy() for each in (stops, correct))
    methods = pd.DataFrame(list(rules), columns=["method", "threshold"])
    return methods.assign(halting_step=steps, accuracy=accuracy)


def measure(run: Run, count: int) -> pd.DataFrame:
    """Each method at each threshold, on all of the run's validation and test problems."""
    model, dataset, rows = run.model(), tasks.build(run.config.data, run.config.seed), []
    for split in ("validation", "test"):
        if model.config.halting == "act":  # it has no threshold, so its stored answers serve
            means = run.predictions[run.predictions.split == split][["steps", "correct"]].mean()
            rows.append((split, "ACT", run.config.recipe.tau, *means))
        else:
            found = under_rules(model, getattr(dataset, split), rules_for(model))
            rows += [(split, *row) for row in found.itertuples(index=False)]
    return pd.DataFrame(rows, columns=["split", "method", "threshold", "halting_step", "accuracy"])


STUDY = Study("exits", "exits", measure)


def table(lab: Lab) -> pd.DataFrame:
    """The study's rows. A method that needs no gate is named with the weights that it runs on."""
    rows = STUDY.table(lab)
    on_weights = rows.method + " on " + rows.model.str.title()
    return rows.assign(name=rows.method.where(rows.method.isin(["PonderNet", "ACT"]), on_weights))


def chosen(rows: pd.DataFrame) -> pd.DataFrame:
    """For each method and seed, the test scores of one threshold. It has the fewest steps of those
    within `ALLOWED_LOSS` of the full Loop on validation data or, if none is, the least loss."""
    tried = rows[rows.split == "validation"]
    loop = tried[tried.name == "fixed depth on Loop"].sort_values("threshold")
    loss = tried.seed.map(loop.groupby("seed").accuracy.last()) - tried.accuracy
    best = tried.assign(loss=loss.clip(lower=ALLOWED_LOSS)).sort_values(
        ["loss", "halting_step"], kind="stable"
    )
    keys = best.drop_duplicates(["name", "seed"])[["name", "seed", "threshold"]]
    return rows[rows.split == "test"].merge(keys)
