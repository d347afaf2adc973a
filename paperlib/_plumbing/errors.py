"""Telling a user's mistake from a bug, and showing the lines of their own code."""

from __future__ import annotations

import site
import sys
import sysconfig
import traceback
from pathlib import Path
from traceback import FrameSummary
from typing import Any

from paperlib._plumbing.files import BadFile

INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_PACKAGE = Path(__file__).parents[1]


def frames(error: BaseException) -> list[FrameSummary]:
    """Where `error` has been. A worker sends its frames along, as only we have a cell's source."""
    sent = [FrameSummary(*frame) for frame in getattr(error, "worker_frames", ())]
    return sent or traceback.extract_tb(error.__traceback__)


def users_lines(error: BaseException) -> list[str]:
    """The lines of the user's own code that led to `error`, the innermost last."""
    return [
        f"{f.filename if Path(f.filename).is_file() else 'a cell'}, line {f.lineno}: {f.line}"
        for f in frames(error)
        if f.line and not (f.filename.startswith(INSTALLED) or _is_ours(f))
    ]


def is_refusal(error: BaseException) -> bool:
    """Whether paperlib raised `error` on purpose, so that its message is all there is to know."""
    is_whole = isinstance(error, BadFile) or not error.__cause__
    return is_whole and any(
        _is_ours(last) and str(last.line).startswith("raise ") for last in frames(error)[-1:]
    )


def one_line(error: BaseException) -> str:
    """Its cause, with its type unless it is a refusal, and the user's line if it came from one."""
    cause = str(error).partition("\n")[0]
    cause = cause if is_refusal(error) else f"{type(error).__name__}: {cause}"
    return ", at ".join([cause, *users_lines(error)[-1:]])


def _is_ours(frame: FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_PACKAGE)


def shorten_tracebacks() -> None:
    """In IPython, a refusal shows only the user's lines and the message. `%tb` shows the rest."""
    if not (shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython()):
        return
    show_all = shell.showtraceback

    def show(*arguments: Any, **options: Any) -> None:
        if (error := sys.exception()) is None or not is_refusal(error):
            return show_all(*arguments, **options)
        notes = getattr(error, "__notes__", [])
        lines = [*users_lines(error), f"{type(error).__name__}: {error}", *notes]
        vars(error)["_render_traceback_"] = lambda: lines  # which IPython asks for
        show_all(*arguments, **options)
        del vars(error)["_render_traceback_"]
        return None

    shell.showtraceback = show
