"""Learning curves that are drawn in a notebook while training goes on."""

from __future__ import annotations

import io
import math
import time
from typing import Any

import pandas as pd

from paperlib._plumbing import console

SECONDS = 5  # between drawings
RUNS = 8  # the latest that are shown


def points(curve: pd.DataFrame) -> list[list[float]]:
    """The update, the loss and the mean accuracy over the groups, at each validation."""
    means = curve.groupby("step")[["loss", "accuracy"]].mean()
    return means.reset_index().to_numpy().tolist()


class LiveCurves:
    """One picture that is replaced in place. Outside a notebook it does nothing."""

    def __init__(self) -> None:
        self.curves: dict[str, list[list[float]]] = {}
        self.handle: Any = None
        self.drawn, self.is_current = -math.inf, True

    def add(self, name: str, curve: list[list[float]]) -> None:
        self.is_current &= self.curves.get(name, []) == curve
        self.curves[name] = curve
        if time.monotonic() - self.drawn > SECONDS:
            self.draw()

    def draw(self) -> None:
        if self.is_current or not console.in_notebook():
            return
        from IPython.display import Image, display  # a worker never needs these
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 2.8), layout="constrained")
        left, right = figure.subplots(1, 2)
        for name, curve in [pair for pair in self.curves.items() if pair[1]][-RUNS:]:
            updates, losses, accuracies = zip(*curve, strict=True)
            left.plot(updates, losses, ".-", label=name.replace("$", r"\$"))
            right.plot(updates, accuracies, ".-")
        left.set(xlabel="Updates", ylabel="Training loss")
        right.set(xlabel="Updates", ylabel="Validation accuracy", ylim=(-0.03, 1.03))
        figure.legend(loc="outside right upper", frameon=False, fontsize=8)
        figure.savefig(png := io.BytesIO(), format="png", dpi=80)
        if self.handle:
            self.handle.update(Image(png.getvalue()))
        else:
            self.handle = display(Image(png.getvalue()), display_id=True)
        self.drawn, self.is_current = time.monotonic(), True
