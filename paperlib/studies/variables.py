"""H1: does Ponder work out every variable? The verdict of two tests, `probe` and `swap`."""

from __future__ import annotations

import pandas as pd

from paperlib.experiments import SHIPPED_CELLS
from paperlib.lab import Lab
from paperlib.report import effects
from paperlib.report.claims import FAILS, HOLDS, INCONCLUSIVE, Judged
from paperlib.report.effects import Interval
from paperlib.studies import probe, swap
from paperlib.studies.kinds import GENERAL

NOTEBOOK, CLAIM, STUDIES = "10_variables", "H1", [probe.STUDY, swap.STUDY]
CELLS = {"ponders": [SHIPPED_CELLS["ponder"], GENERAL]}

SHARE_MARGIN = 0.1  # "no difference" in a probe's accuracy, or in answers found after a swap
# Each test's control, a value known to be there, and the share of it that the test must find.
MUST_SUCCEED = {"probe": ("asked", 0.5), "swap": ("bare constant", 0.25)}


def h1_parts(probes: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """For each model and test: is a dummy's value as available as one that is known to be there?

    `probes` has each probe's best step. Position 1 needs no addition, and position 4 is never asked
    of the paper's Ponder, so positions 2 and 3 count. `swaps` has the step that has the answer.
    """
    tests = {
        "probe": probes[probes.position.isin([2, 3])].rename(columns={"accuracy": "share"}),
        "swap": swaps[swaps.more_steps == 0].rename(columns={"right": "share"}),
    }
    rows = []
    for test, scores in tests.items():
        case, least = MUST_SUCCEED[test]
        for model, runs in scores.groupby("model", sort=False):
            means = runs.groupby(["seed", "case"]).share.mean().unstack()
            gap = effects.interval(means[case] - means.dummy)
            verdict = HOLDS if gap.high < SHARE_MARGIN else FAILS if gap.low > 0 else INCONCLUSIVE
            if means[case].min() < least:
                verdict = INCONCLUSIVE
            rows.append((model, test, means[case].mean(), means.dummy.mean(), *gap, verdict))
    columns = ["model", "test", "control", "dummy", *Interval._fields, "verdict"]
    return pd.DataFrame(rows, columns=columns).sort_values(
        "model", kind="stable", ignore_index=True
    )


def h1_verdicts(parts: pd.DataFrame) -> pd.Series:
    """For each model, what its two tests agree on."""
    by_model = parts.groupby("model").verdict
    return by_model.first().where(by_model.nunique() == 1, INCONCLUSIVE)


def h1(parts: pd.DataFrame) -> Judged:
    """The paper's hypothesis is about its own Ponder; the general model's verdict stands beside."""
    verdicts, sentences = h1_verdicts(parts), []
    for model, tests in parts.groupby("model"):
        read, found = (tests.set_index("test").loc[name] for name in ("probe", "swap"))
        sentences.append(
            f"{model}: {verdicts[model]}. A probe reads {read.dummy:.0%} of dummies against its "
            f"control's {read.control:.0%} ({read.verdict}), and a swap finds {found.dummy:.0%} "
            f"against {found.control:.0%} ({found.verdict})."
        )
    return verdicts["ponder"], " ".join(sentences)


def parts(lab: Lab) -> pd.DataFrame:
    return h1_parts(probe.best_step(probe.STUDY.table(lab)), swap.when_ready(swap.STUDY.table(lab)))


def verdict(lab: Lab) -> Judged:
    return h1(parts(lab))


def headline(lab: Lab) -> str:
    read = parts(lab).set_index(["model", "test"]).loc["ponder", "probe"]
    return f"a probe reads {read.dummy:.0%} of dummies"


def finding(lab: Lab) -> str:
    judged, evidence = verdict(lab)
    return f"H1 is **{judged}**. By model: {evidence}"
