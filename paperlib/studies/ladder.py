"""The ladder: which of `laptop`'s departures from the paper gets Loop past 1K/5K/0?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from paperlib.config import LAPTOP, PAPER, PLAIN, Preset, RunConfig
from paperlib.experiments import ROW3, Cell
from paperlib.report import analysis, plots
from paperlib.workspace import locations, store, variants
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

FULL_SIZE = "the paper's Loop, full size"
GOAL = 0.9  # validation accuracy, as a mean over depths and equation counts

_MUON = {n: getattr(LAPTOP.fine_tuning, n) for n in ("optimiser", "rate", "weight_decay", "clip")}
_EASY = {n: getattr(LAPTOP.fine_tuning, n) for n in ("easy_steps", "easy_repeats", "repeats")}
_SAME_DATA = {"max_constant": PLAIN.data.max_constant}
# `laptop` goes on for 60% more while its rate decays. With positions, it stops far below any cap.
_SAME_CAP = {"max_steps": round(PLAIN.fine_tuning.max_steps / (1 + LAPTOP.fine_tuning.decay_share))}

RUNGS: dict[str, tuple[Preset, variants.Options]] = {
    "plain": (PLAIN, {}),
    "plain + distance bias": (PLAIN, {"positions": "distance"}),
    "plain + bias, initial heads, segment": (PLAIN, {"positions": "relative"}),
    "plain + pre-norm, re-injection": (PLAIN, {"pre_norm": True, "reinject": True}),
    "plain + Muon": (PLAIN, _MUON | {variants.PRETRAINING + n: x for n, x in _MUON.items()}),
    "plain + easy problems first": (PLAIN, _EASY),
    "laptop without its positions": (LAPTOP, _SAME_DATA | _SAME_CAP | {"positions": "sinusoidal"}),
    "laptop": (LAPTOP, _SAME_DATA),
}


def _rung(name: str, run: RunConfig, preset: Preset) -> RunConfig:
    """A rung is the same under every preset, but for a code check, which takes only its layers."""
    base, options = RUNGS[name]
    rung = variants.varied(base.run("loop", ROW3, run.seed), options)
    layers = {n: getattr(rung.model, n) for n in ("positions", "pre_norm", "reinject")}
    return rung if preset.learns else variants.varied(run, layers)


NOTEBOOK = "07_controls"
CELLS = {"ladder": [Cell("loop", ROW3, then=partial(_rung, name)) for name in RUNGS]}


def is_full_size(config: RunConfig) -> bool:
    return config.model == replace(PAPER.model, kind="loop")


def full_size_runs() -> list[Run]:
    """What `make gpu-results` has added to the published runs, if anything."""
    folders = sorted((locations.published() / "results").glob("loop-*-seed0-*"))
    return [run for run in map(Run.open, folders) if is_full_size(run.config)]


def runs(lab: Lab) -> dict[str, list[Run]]:
    """Each rung's runs. The first rung, if it has been run, is the paper's own model on a GPU."""
    lab.runs("ladder")  # all together, which keeps every worker busy
    rungs = {FULL_SIZE: [run for run in full_size_runs() if run.config.parent]}
    rungs |= {name: lab.runs([cell]) for name, cell in zip(RUNGS, CELLS["ladder"], strict=True)}
    return {name: found for name, found in rungs.items() if found}


def table(rungs: dict[str, list[Run]]) -> pd.DataFrame:
    """A row for each run: rung, setting, seed, accuracy, updates, and the updates to `GOAL`."""
    rows = []
    for name, run in ((name, run) for name, found in rungs.items() for run in found):
        curve = run.curve.groupby("step").accuracy.mean()
        outcome = run.accuracy("test"), run.record["steps"], curve.index[curve >= GOAL].min()
        rows.append((name, store.data_name(run.config), run.config.seed, *outcome))
    return pd.DataFrame(rows, columns=["rung", "setting", "seed", "accuracy", "updates", "to_goal"])


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """As text, seed by seed."""

    def each(template: str) -> partial[str]:
        return partial(_joined, template)

    groups = _named(scores).groupby("rung", sort=False)
    columns = {
        "test accuracy": groups.accuracy.agg(each("{:.2f}")),
        f"updates to {GOAL}": groups.to_goal.agg(each("{:,.0f}")),
        "updates in all": groups.updates.agg(each("{:,}")),
    }
    return pd.DataFrame(columns).reset_index()


def _joined(template: str, values: Sequence[float]) -> str:
    return " / ".join(analysis.DASH if pd.isna(x) else template.format(x) for x in values)


def _named(scores: pd.DataFrame) -> pd.DataFrame:
    """The full-size Loop has a line for each of its settings."""
    return scores.assign(
        rung=scores.rung.where(scores.rung != FULL_SIZE, FULL_SIZE + ", " + scores.setting)
    )


def finding(scores: pd.DataFrame) -> str:
    means = scores.groupby("rung", sort=False).accuracy.mean()
    alone = means[means.index.str.startswith("plain + ")].rename(
        lambda x: x.removeprefix("plain + ")
    )
    each = "; ".join(f"{name} {x:.2f}" for name, x in alone.sort_values(ascending=False).items())
    not_run = "" if FULL_SIZE in means else " The paper's Loop has not been run at full size."
    return (
        f"On 1K/5K/0, the `plain` Loop scores {means['plain']:.2f}, and the `laptop` one "
        f"{means['laptop']:.2f}, or {means['laptop without its positions']:.2f} without its "
        f"positions. `plain` with one change: {each}.{not_run}"
    )


def caption(lab: Lab) -> str:
    """The rungs are their own presets."""
    named = f"plain and laptop presets, {lab.seed_count}"
    return lab.caption.replace(
        f"{lab.preset.name} preset, {lab.seed_count}", named, lab.preset.learns
    )


def draw(scores: pd.DataFrame) -> Figure:
    """A bar for each rung's mean, and a dot for each seed."""
    scores = _named(scores)
    figure, (accuracy, updates) = plots.panels(2, 10, 1.5 + 0.33 * scores.rung.nunique())
    means = scores.groupby("rung", sort=False).accuracy.mean()
    accuracy.barh(means.index, means, color=plots.COLOURS["loop"])
    accuracy.scatter(scores.accuracy, scores.rung, s=12, c="black", zorder=3)
    paper = accuracy.axvline(analysis.PAPER_TABLE1.loop["1K/5K/0"], color=plots.GREY, linestyle=":")
    accuracy.set(xlabel="Test accuracy", xlim=(0, 1.02))
    accuracy.invert_yaxis()
    row, never = scores.rung.map(means.index.get_loc), scores.to_goal.isna()
    updates.scatter(scores.to_goal[~never], row[~never], s=20, c="black")
    crosses = updates.scatter(scores.updates[never], row[never], marker="x", c=plots.GREY)
    updates.set(xlabel=f"Updates until validation accuracy is {GOAL}", xlim=(0, None))
    names = ["the paper's Loop", "not by the end"]
    figure.legend([paper, crosses], names, loc="outside right upper", frameon=False)
    figure.suptitle("What each change buys Loop on 1K/5K/0")
    return figure
