"""The shared plotters draw the table's own numbers."""

import io

import pandas as pd
import pytest

from paperlib.report import _plotters as plotters
from paperlib.report import plots

TABLE = pd.DataFrame(
    [
        (name, seed, depth, top - 0.1 * depth - 0.2 * seed, depth + seed)
        for name, top in {"Ponder": 1.0, "Loop, all steps": 0.9, "Loop, $exit": 0.8}.items()
        for seed in (0, 1)
        for depth in (2, 1)
    ],
    columns=["name", "seed", "depth", "accuracy", "steps"],
)


def names_in_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_lines_are_means_over_seeds_in_each_models_colour():
    figure = plotters.lines(TABLE, "depth", ["accuracy", "steps"], "name", trained=1)
    assert [(ax.get_xlabel(), ax.get_ylabel()) for ax in figure.axes] == [
        ("Depth", "Accuracy"),
        ("Depth", "Mean steps"),
    ]
    ponder, seed0, _, loop, _, _, other, *_ = figure.axes[0].lines
    assert ponder.get_xydata().ravel() == pytest.approx([1, 0.8, 2, 0.7])
    assert seed0.get_ydata() == pytest.approx([0.9, 0.8])
    assert loop.get_color() == other.get_color() == plots.COLOURS["loop"]
    assert loop.get_linestyle() != other.get_linestyle()
    assert names_in_legend(figure) == [*TABLE.name.unique(), "trained on"]


def test_bars_are_means_with_a_dot_for_each_seed():
    figure = plotters.bars(TABLE, "name", "accuracy", panel="depth")
    assert [ax.get_title() for ax in figure.axes] == ["Depth 2", "Depth 1"]
    assert [bar.get_height() for bar in figure.axes[1].patches] == pytest.approx([0.8, 0.7, 0.6])
    assert len(figure.axes[1].collections[0].get_offsets()) == 6 and not figure.legends


def test_a_tradeoff_is_a_curve_through_each_thresholds_mean():
    figure = plotters.tradeoff(TABLE, "name", "steps", along="depth", zoom=0.7)
    assert figure.axes[0].lines[0].get_xydata().ravel() == pytest.approx([1.5, 0.8, 2.5, 0.7])
    assert figure.axes[1].get_ylim()[0] == 0.7


def test_a_heat_map_writes_each_text_in_its_cell():
    shares = TABLE.pivot_table("accuracy", "seed", "depth")
    _, (ax,) = plots.panels(1, 3, 3)
    plotters.heat_map(ax, shares, shares.map("{:.1f}".format))
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "0.7"
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Depth", "Seed")


def test_no_legend_covers_data_and_a_pdf_has_no_type_3_font():
    histogram = pd.DataFrame({"step": [1, 2], "share": 0.5, "count": 1, "accuracy": 1.0})
    figures = [
        plotters.lines(TABLE, "depth", "accuracy", "name"),
        plots.halting(histogram.assign(seed=0, depth=1), "depth", "Figure 4"),
    ]
    for figure in figures:
        figure.savefig(pdf := io.BytesIO(), format="pdf")
        assert b"/Type3" not in pdf.getvalue() and b"/FontFile2" in pdf.getvalue()
        figure.draw_without_rendering()
        box = figure.legends[0].get_window_extent()
        assert not any(ax.bbox.overlaps(box) or ax.get_legend() for ax in figure.axes)
