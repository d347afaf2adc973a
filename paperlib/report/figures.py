"""The figures' style, and what notebooks show. A model has one colour throughout."""

import inspect
import io
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import cycle
from textwrap import dedent
from typing import Any

import pandas as pd
import seaborn as sns
from IPython.display import Markdown
from matplotlib import rc_context
from matplotlib.figure import Figure

from paperlib.config import MODELS
from paperlib.report.analysis import DASH
from paperlib.runs.lab import Lab
from paperlib.runs.store import Run

# Okabe and Ito's colours.
PALETTE: tuple[str, ...] = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
COLOURS = dict(zip((*MODELS, "ponder-general", "ponder-modular"), PALETTE, strict=False))
GREY = "#555555"


def use_style() -> None:
    """For a notebook. It changes matplotlib's settings, so the library never calls it."""
    sns.set_theme(
        "notebook",
        "ticks",
        PALETTE,
        font_scale=0.9,
        rc={"axes.spines.top": False, "axes.spines.right": False},
    )


def palette(names: Iterable[Hashable]) -> dict[Any, str]:
    """A name that mentions a model, such as "Loop, 128 steps", gets its colour if that is free."""
    found = dict.fromkeys(names, "")
    for name in found:
        own = (COLOURS.get(word, "") for word in re.findall(r"[\w-]+", str(name).lower()))
        found[name] = next(
            (colour for colour in own if colour and colour not in found.values()), ""
        )
    spare = cycle([colour for colour in (*PALETTE[::-1], GREY) if colour not in found.values()])
    return {name: colour or next(spare) for name, colour in found.items()}


class Picture(Figure):
    """A figure that shows itself in a notebook, with no pyplot state."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42}):  # TrueType: journals refuse the default, Type 3
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=90)
        return buffer.getvalue()


def source(*functions: Callable[..., object]) -> Markdown:
    """The code that really runs, to set beside an equation."""
    code = "\n\n".join(dedent(inspect.getsource(function)) for function in functions)
    return Markdown(f"```python\n{code}```")


def origin(lab: Lab, preset: str, runs: Iterable[Run]) -> str:
    """The caption for `runs` of a `preset` that need not be the lab's, with the seeds in a cell."""
    counts = Counter((run.config.model, run.config.data) for run in runs).values()
    span = "–".join(dict.fromkeys(map(str, (min(counts), max(counts)))))
    seeds = f"{span} seed{'s' * (span != '1')}"
    return lab.caption_for(seeds) if preset == lab.preset.name else f"{preset} preset, {seeds}"


def answer(text: str, caption: str) -> Markdown:
    """A notebook's computed answer, with where its numbers come from."""
    return Markdown(f"**Answer** ({caption}). {text}")


def readable(table: pd.DataFrame, digits: int = 3, steps: str = "halting_step") -> pd.DataFrame:
    """`table` rounded, with a dash for what is missing, and `steps` named for what it counts."""

    def cell(x: object) -> object:
        return DASH if pd.isna(x) else f"{x:z.{digits}f}" if isinstance(x, float) else x

    return table.astype(object).map(cell).rename(columns={"steps": steps})
