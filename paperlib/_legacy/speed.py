"""The benchmark's caption, table and figure, which `90_speed` now makes itself."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report.plots import COLOURS, GREY, panels
from paperlib.workspace._lab import Lab


def caption(lab: Lab, n_seeds: int) -> str:
    """Every preset but `smoke` measures the `laptop` recipe."""
    return f"laptop preset, {n_seeds} seeds" if lab.preset.learns else lab.caption


def readable(cases: pd.DataFrame) -> pd.DataFrame:
    bound = cases.lower_bound.eq(True).map({True: "more than ", False: ""})
    return pd.DataFrame(
        {
            "Case": cases.case,
            "Device": cases.device,
            "Baseline": cases.baseline_s.map("{:.3g} s".format),
            "Ours": cases.ours_s.map("{:.3g} s".format),
            "Ratio": bound + cases.ratio.map("{:.2f}×".format),
        }
    )


def draw(cases: pd.DataFrame, scaling: pd.DataFrame) -> Figure:
    figure, (ratios, *costs) = panels(3, 11, 3.2, sharey=False)
    bars = ratios.barh(cases.case, cases.ratio, color=GREY)
    bounds = zip(cases.ratio, cases.lower_bound.eq(True), strict=True)
    ratios.bar_label(bars, [f" {'> ' * bound}{ratio:.2f}×" for ratio, bound in bounds])
    ratios.axvline(1, color="black", linewidth=0.8)
    ratios.set(xlabel="Baseline's time ÷ ours", xlim=(0, 1.3 * cases.ratio.max()))
    ratios.invert_yaxis()
    labels = {"seconds": "Seconds", "megabytes": "Peak added memory (MB)"}
    for ax, (column, label) in zip(costs, labels.items(), strict=True):
        for (task, rows), colour in zip(
            scaling.groupby("task"), (GREY, COLOURS["ponder"]), strict=True
        ):
            ax.plot(rows.problems / 1000, rows[column], "o-", color=colour, label=task)
        ax.set(xlabel="Thousands of problems", ylabel=label, xlim=0, ylim=0)
    costs[0].legend(frameon=False)
    return figure
