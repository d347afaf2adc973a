"""Notebook 07: which of our changes gets Loop past 1K/5K/0, and what else depends on the recipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, product

import pandas as pd
from matplotlib.figure import Figure

from paperlib.config import PAPER, RunConfig
from paperlib.report import _plotters, analysis, effects
from paperlib.report._halts import SHOWN, STUDIES, UNITS, means, name_of
from paperlib.report._outcome import learnt_on_three
from paperlib.report._table1 import memorising
from paperlib.report._verdicts import halting_slope
from paperlib.workspace import locations, store
from paperlib.workspace._cells import CONTROLS, LADDER, POSITIONS
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

FULL_SIZE = "the paper's Loop, full size"
GOAL = 0.9  # validation accuracy, as a mean over depths and equation counts
FIGURES = {"Figure 3": "n_equations", "Figure 4": "depth"}  # what each varies
SWAPPED = "faithful preset, seeds 0–2"  # the caption of `by_positions`
SCHEMES = {"sinusoidal": "sinusoids", "distance": "distance bias"}


def is_full_size(config: RunConfig) -> bool:
    return config.model == replace(PAPER.model, kind="loop")


def full_size_runs() -> list[Run]:
    """What `make gpu-results` has added to the published runs, if anything."""
    folders = sorted((locations.published() / "results").glob("loop-*-seed0-*"))
    return [run for run in map(Run.open, folders) if is_full_size(run.config)]


def ladder_runs(lab: Lab) -> dict[str, list[Run]]:
    """Each rung's runs. The first rung, if it has been run, is the paper's own model on a GPU."""
    lab.runs("ladder")  # all together, which keeps every worker busy
    rungs = {FULL_SIZE: [run for run in full_size_runs() if run.config.parent]}
    rungs |= {name: lab.runs([cell]) for name, cell in LADDER.items()}
    return {name: found for name, found in rungs.items() if found}


def ladder_table(rungs: dict[str, list[Run]]) -> pd.DataFrame:
    """A row for each run: rung, setting, seed, accuracy, updates, and the updates to `GOAL`."""
    rows = []
    for name, run in ((name, run) for name, found in rungs.items() for run in found):
        curve = run.curve.groupby("step").accuracy.mean()
        outcome = run.accuracy("test"), run.record["steps"], curve.index[curve >= GOAL].min()
        rows.append((name, store.data_name(run.config), run.config.seed, *outcome))
    return pd.DataFrame(rows, columns=["rung", "setting", "seed", "accuracy", "updates", "to_goal"])


def named(scores: pd.DataFrame) -> pd.DataFrame:
    """The full-size Loop has a line for each of its settings."""
    return scores.assign(
        rung=scores.rung.where(scores.rung != FULL_SIZE, FULL_SIZE + ", " + scores.setting)
    )


def _joined(template: str, values: Sequence[float]) -> str:
    return " / ".join(analysis.DASH if pd.isna(x) else template.format(x) for x in values)


def ladder_summary(scores: pd.DataFrame) -> pd.DataFrame:
    """As text, seed by seed."""
    groups = named(scores).groupby("rung", sort=False)
    columns = {
        "test accuracy": groups.accuracy.agg(partial(_joined, "{:.2f}")),
        f"updates to {GOAL}": groups.to_goal.agg(partial(_joined, "{:,.0f}")),
        "updates in all": groups.updates.agg(partial(_joined, "{:,}")),
    }
    return pd.DataFrame(columns).reset_index()


def ladder_caption(lab: Lab) -> str:
    """The rungs are their own presets."""
    own = f"{lab.preset.name} preset"
    return lab.caption.replace(own, "plain and laptop presets", lab.preset.learns)


def by_positions(table: Callable[[Sequence[Run]], pd.DataFrame]) -> pd.DataFrame:
    """`table` of the committed runs of `faithful` with each kind of `positions`."""
    results = Lab().results
    runs = filter(None, (store.find(config, results) for config in POSITIONS))
    tables = [table([run]).assign(positions=SCHEMES[run.config.model.positions]) for run in runs]
    return pd.concat(tables, ignore_index=True)


def at_depth_2(runs: Sequence[Run]) -> pd.DataFrame:
    """For each run of one cell: its updates, its accuracy on `seen` problems, and the test's."""
    fit = memorising(runs).drop(columns=["core-minutes", "unseen"])
    return fit.assign(accuracy=outcome(runs, depth=2).accuracy)


def positions_summary(scores: pd.DataFrame) -> pd.DataFrame:
    """As text, seed by seed, with whether depth 2 is learnt by C2's rule."""
    groups = scores.assign(model=scores.model.str.title()).groupby(
        ["model", "positions", "setting"], sort=False
    )
    words = {True: "yes", False: "no", None: "open"}
    columns = {
        "test accuracy at depth 2": groups.accuracy.agg(partial(_joined, "{:.2f}")),
        "accuracy on seen problems": groups.seen.agg(partial(_joined, "{:.2f}")),
        "updates": groups.updates.agg(partial(_joined, "{:,}")),
        "learnt": groups.accuracy.agg(lambda seeds: words[learnt_on_three(seeds)]),
    }
    return pd.DataFrame(columns).reset_index()


def gather(lab: Lab, name: str, table: Callable[[Sequence[Run]], pd.DataFrame]) -> pd.DataFrame:
    """`table` of the runs of each cell of one control."""
    tables = {label: table(lab.runs([cell])) for label, cell in CONTROLS[name].items()}
    return pd.concat(tables, names=["control"]).reset_index("control").reset_index(drop=True)


def fresh(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.scores(runs, "fresh").assign(n_steps=runs[0].config.model.steps)


def test(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.scores(runs, "test")


def outcome(runs: Sequence[Run], depth: int) -> pd.DataFrame:
    """A row for each run: its test accuracy at one depth, its steps and why it stopped."""
    accuracy = test(runs).query(f"depth == {depth}").groupby("seed").correct.mean()
    effort = analysis.effort(runs)[["seed", "steps", "stopped"]]
    return effort.assign(accuracy=effort.seed.map(accuracy))


def halting_summary(scored: pd.DataFrame) -> pd.DataFrame:
    """For each control and figure: the slope, its claim's verdict, and the worst seed's groups."""
    rows = []
    for (title, x), control in product(FIGURES.items(), scored.control.unique()):
        shown = scored[scored.control == control].query(SHOWN[x])
        groups = analysis.by_group(shown, within=["seed"])
        found = halting_slope(shown, x)
        worst = f"{groups.accuracy.min():.3f}", f"{groups.at_ceiling.max():.0%}"
        rows.append((title, control, f"{found.interval}", found.result, *worst))
    columns = ["figure", "control", "slope", "verdict", "lowest accuracy", "most at the ceiling"]
    return pd.DataFrame(rows, columns=columns)


def compared(lab: Lab) -> pd.DataFrame:
    """`means` under each loss, and for Loop."""
    tables = {name_of(cells, lab): means(study.counted(lab)) for cells, study in STUDIES.items()}
    return pd.concat(tables, names=["name"]).reset_index("name").reset_index(drop=True)


def settling(table: pd.DataFrame) -> pd.DataFrame:
    """As text, from `compared`: the mean steps of each model, and their slopes."""
    rows = {}
    for name, runs in table.groupby("name", sort=False):
        for label, y in {"expected": "expected_steps", "settled": "settled_step"}.items():
            slopes = {x: effects.slopes(runs.query(SHOWN[x]), x, y) for x in SHOWN}
            rows[name, label] = {"mean step": f"{runs[y].mean():.2f}"} | {
                f"per {UNITS[x]}": f"{effects.interval(each)}" for x, each in slopes.items()
            }
    return pd.DataFrame(rows).T.drop(("Loop", "expected"))


def as_in_figures(table: pd.DataFrame, by: str, labels: dict[str, str], title: str) -> Figure:
    """A row of panels for each column in `labels`: by equations at depth 2, then by depth."""
    views = (table.query(SHOWN[x]).assign(figure=name, x=table[x]) for name, x in FIGURES.items())
    figure = _plotters.lines(pd.concat(views), "x", [*labels], by, "figure", labels=labels)
    for ax, label in zip(figure.axes, cycle(["Equations, at depth 2", "Depth, with 4 equations"])):
        ax.set_xlabel(label)
    figure.suptitle(title)
    return figure
