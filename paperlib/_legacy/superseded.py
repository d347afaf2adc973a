"""Variants and tests that better ones replace. Programs may still ask for them."""

from __future__ import annotations

import sys
import warnings
from dataclasses import replace
from math import ceil

import pandas as pd

from paperlib._legacy import harder, matched, probe, swap
from paperlib._legacy.claims import (
    ACCURACY_MARGIN,
    CEILING,
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    LEARNT,
    STEP_MARGIN,
    Judged,
    all_of,
    no_difference,
    rises,
)
from paperlib._legacy.harder import by_depth, extra_steps, leads
from paperlib.config import MAX_EQUATIONS, Preset
from paperlib.experiments import ROW3, SHIPPED_CELLS, Cell
from paperlib.report import effects
from paperlib.report.effects import Interval
from paperlib.workspace._cells import GENERAL, MOD_23
from paperlib.workspace._lab import Lab


def _warn() -> None:
    if sys._getframe(2).f_globals is globals():  # the function that the user called has warned
        return
    message = "this is the verdict of a retired rule; notebook 06_claims has today's"
    warnings.warn(message, FutureWarning, stacklevel=3)


def uniform(preset: Preset) -> Preset:
    """Plain shuffling: no easy problems first, no reweighting, no grouping by length."""
    recipe = replace(preset.fine_tuning, by_length=False, easy_steps=0, easy_repeats=1, repeats=1)
    return replace(preset, fine_tuning=recipe)


def ten_steps(preset: Preset) -> Preset:
    return replace(preset, model=replace(preset.model, steps=10))


def double_cap(preset: Preset) -> Preset:
    return _scaled_cap(preset, 2)


def small_constants(preset: Preset) -> Preset:
    """0–99 in place of 0–199, in pretraining too."""
    return replace(preset, data=replace(preset.data, max_constant=preset.data.max_constant // 2))


def cut_short(preset: Preset) -> Preset:
    """Meant to end on the plateau of shortcuts: uniform sampling, and a twentieth of the cap."""
    return _scaled_cap(uniform(preset), 1 / 20)


def _scaled_cap(preset: Preset, factor: float) -> Preset:
    recipe = preset.fine_tuning
    epochs = recipe.max_epochs and ceil(factor * recipe.max_epochs)
    recipe = replace(recipe, max_steps=ceil(factor * recipe.max_steps), max_epochs=epochs)
    return replace(preset, fine_tuning=recipe)


ROW3_CONTROLS = {
    "as published": Cell("loop", ROW3),
    "twice the cap": Cell("loop", ROW3, double_cap),
    "constants 0–99": Cell("loop", ROW3, small_constants),
    "cut short": Cell("loop", ROW3, cut_short),
}
CELLS = {"row3": list(ROW3_CONTROLS.values()), "ponders": [SHIPPED_CELLS["ponder"], GENERAL]}
CELLS["larger"] = MOD_23

# H1 by `probe` and `swap`, neither of which finds enough of the values that are known to be there.
SHARE_MARGIN = 0.1  # "no difference" in a probe's accuracy, or in answers found after a swap
# Each test's control, a value known to be there, and the share of it that the test must find.
MUST_SUCCEED = {"probe": ("asked", 0.5), "swap": ("bare constant", 0.25)}


def h1_parts(probes: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """For each model and test: is a dummy's value as available as one that is known to be there?

    `probes` has each probe's best step. Position 1 needs no addition, and position 4 is never asked
    of the paper's Ponder, so positions 2 and 3 count. `swaps` has the step that has the answer.
    """
    _warn()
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
    _warn()
    by_model = parts.groupby("model").verdict
    return by_model.first().where(by_model.nunique() == 1, INCONCLUSIVE)


def h1(parts: pd.DataFrame) -> Judged:
    """The paper's hypothesis is about its own Ponder; the general model's verdict stands beside."""
    _warn()
    verdicts, sentences = h1_verdicts(parts), []
    for model, tests in parts.groupby("model"):
        read, found = (tests.set_index("test").loc[name] for name in ("probe", "swap"))
        sentences.append(
            f"{model}: {verdicts[model]}. A probe reads {read.dummy:.0%} of dummies against its "
            f"control's {read.control:.0%} ({read.verdict}), and a swap finds {found.dummy:.0%} "
            f"against {found.control:.0%} ({found.verdict})."
        )
    return verdicts["ponder"], " ".join(sentences)


# H2 as one claim, with × mod 7 as the harder operation, and a Vanilla that had not learnt its task.


def parts(deeper: pd.DataFrame, larger: pd.DataFrame) -> pd.DataFrame:
    """A row for each thing that H2 needs: part, verdict, evidence."""
    _warn()
    judged = {}
    for table in (deeper, larger):
        both = table.query("kind == 'ponder' and operator in ('+', '*')")
        part = f"More steps on × than on + (mod {table.modulus.max()})"
        judged[part] = h2_steps(extra_steps(table), both)
    scores = by_depth(deeper)
    ponder, lead = scores[scores.name == "Ponder"], leads(scores)
    slope = effects.interval(effects.slopes(ponder, "depth"))
    judged["More steps per level of depth"] = h2_steps(slope, ponder)
    for name, rival in {"Loop, equal steps": "a Loop of equal steps", "Vanilla": "Vanilla"}.items():
        judged[f"More accurate on depths 1–8 than {rival}"] = h2_lead(lead[name])
    rows = ((part, *result) for part, result in judged.items())
    return pd.DataFrame(rows, columns=["part", "verdict", "evidence"])


def h2_steps(slope: Interval, groups: pd.DataFrame) -> Judged:
    """Whether Ponder takes more steps on the harder of `groups`."""
    _warn()
    verdict, why = halting_verdict(slope, groups, claim_is_rise=True)
    return verdict, f"{slope}.{why}"


def h2_lead(lead: Interval) -> Judged:
    """Whether Ponder is more accurate than another model."""
    _warn()
    return rises(lead, ACCURACY_MARGIN), f"{lead:+z.3f}."


def h2(parts: pd.DataFrame) -> Judged:
    """`parts` has a row for each thing that H2 needs: part, verdict, evidence."""
    _warn()
    return all_of(parts.verdict), " ".join(
        parts.part + ": " + parts.verdict + ", " + parts.evidence
    )


# Halting judged on the halting step, with a veto for the worst seed.


def halting_verdict(slope: Interval, groups: pd.DataFrame, claim_is_rise: bool) -> Judged:
    """The verdict on `slope`, and a sentence if something overrules the interval.

    `groups` has the accuracy and the share at the ceiling of each seed's groups. The worst counts.
    """
    _warn()
    verdict = (rises if claim_is_rise else no_difference)(slope, STEP_MARGIN)
    rests_on_flatness = slope.within(STEP_MARGIN) and not (claim_is_rise and slope.excludes_zero)
    if groups.accuracy.min() < LEARNT:
        worst = groups.accuracy.min()
        return INCONCLUSIVE, f" On one seed, a group's accuracy is {worst:.3f}, under {LEARNT}."
    if rests_on_flatness and groups.at_ceiling.max() > CEILING:
        return INCONCLUSIVE, f" On one seed, {groups.at_ceiling.max():.0%} of a group runs to N."
    return verdict, ""


def c6(link: Interval, short: Interval, groups: pd.DataFrame) -> Judged:
    """`link` is the effect of a longer chain among equally many, equally long dummies, and
    `short` the same within the paper's sizes."""
    _warn()
    verdict, why = halting_verdict(link, groups, claim_is_rise=True)
    return verdict, (
        f"ponder-general: {link} steps per link, at equal input length; "
        f"{short} within the paper's four equations.{why}"
    )


def judge_c6(lab: Lab) -> Judged:
    _warn()
    table = matched.STUDY.table(lab)
    short = table[table.depth + table.dummies <= MAX_EQUATIONS]
    return c6(matched.link(table), matched.link(short), matched.link_groups(table))


def judge_h1(lab: Lab) -> Judged:
    _warn()
    probes, swaps = probe.STUDY.table(lab), swap.STUDY.table(lab)
    return h1(h1_parts(probe.best_step(probes), swap.when_ready(swaps)))


def judge_h2(lab: Lab) -> Judged:
    _warn()
    return h2(parts(harder.DEEPER.table(lab), harder.LARGER.table(lab)))


JUDGES = {
    "C6": (judge_c6, [matched.STUDY]),
    "H1": (judge_h1, [probe.STUDY, swap.STUDY]),
    "H2": (judge_h2, [harder.DEEPER, harder.LARGER]),
}


def stored(lab: Lab) -> dict[str, Judged]:
    """Those three verdicts, on the seeds whose tables the workspace has."""
    _warn()
    found = {}
    for claim, (judge, studies) in JUDGES.items():
        if seeds := set.intersection(*(study.stored_seeds(lab) for study in studies)):
            verdict, ours = judge(fewer := lab.on_seeds(sorted(seeds)))
            found[claim] = verdict, f"{ours} ({fewer.seed_count})"
    return found
