"""Small helpers for what notebooks show."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from textwrap import dedent

from IPython.display import Markdown


def source(*functions: Callable[..., object]) -> Markdown:
    """The code that really runs, to set beside an equation."""
    code = "\n\n".join(dedent(inspect.getsource(function)) for function in functions)
    return Markdown(f"```python\n{code}```")


def answer(text: str, caption: str) -> Markdown:
    """A notebook's computed answer, with where its numbers come from."""
    return Markdown(f"**Answer** ({caption}). {text}")
