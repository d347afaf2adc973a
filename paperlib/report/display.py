"""Small helpers for what notebooks show."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from textwrap import dedent

import pandas as pd
from IPython.display import Markdown

from paperlib.report.analysis import DASH


def source(*functions: Callable[..., object]) -> Markdown:
    """The code that really runs, to set beside an equation."""
    code = "\n\n".join(dedent(inspect.getsource(function)) for function in functions)
    # JupyterLab would wrap the lines in a narrow window; this makes it scroll.
    return Markdown(f'<div style="min-width: 64em">\n\n```python\n{code}```\n\n</div>')


def answer(text: str, caption: str) -> Markdown:
    """A notebook's computed answer, with where its numbers come from."""
    return Markdown(f"**Answer** ({caption}). {text}")


def readable(table: pd.DataFrame, digits: int = 3, steps: str = "halting_step") -> pd.DataFrame:
    """`table` rounded, with a dash for what is missing, and `steps` named for what it counts."""

    def cell(x: object) -> object:
        return DASH if pd.isna(x) else f"{x:z.{digits}f}" if isinstance(x, float) else x

    return table.astype(object).map(cell).rename(columns={"steps": steps})
