"""Where the published workspace is, and where a user's work goes."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def is_checkout() -> bool:
    return not (_PACKAGE / "published").is_dir()


def published() -> Path:
    """The folder with the committed `notebooks/` and `results/`: the repository, or the wheel's."""
    return _PACKAGE.parent if is_checkout() else _PACKAGE / "published"


def workspace(preset: str, out: str | Path | None = None) -> Path:
    """`out`, or else `out/<preset>` in the checkout or, for a wheel, in the current directory."""
    if out is None:
        return (published() if is_checkout() else Path.cwd()) / "out" / preset
    if not isinstance(out, str | Path) or not str(out).strip():
        raise ValueError(f"out must be the path of a folder, not {out!r}")
    folder = Path(out).expanduser().resolve()
    if folder == published():
        raise ValueError("out is the published workspace, which only `make publish` writes to")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"out must be a folder, but {folder} is a file")
    return folder
