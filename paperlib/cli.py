"""The `paperlib` command: its arguments and its exit status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from paperlib.config import MODELS, PRESETS
from paperlib.experiments import SHIPPED
from paperlib.files import BadFile


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"paperlib: {message}\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="paperlib", description="PonderNet on multi-step arithmetic.")
    top.add_argument("--version", action="version", version=version("paperlib"))
    commands = top.add_subparsers(dest="command", required=True)

    lab = _Parser(add_help=False)
    lab.add_argument("--preset", default="laptop", help=f"{', '.join(PRESETS)} (default: laptop)")
    lab.add_argument("--out", metavar="DIR", help="the workspace (default: out/<preset>)")
    lab.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    lab.add_argument("--workers", type=int, metavar="N", help="runs at once (default: one a core)")
    lab.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask scheduler's workers"
    )

    text = "train what is missing, then run the notebooks"
    reproduce = commands.add_parser("reproduce", parents=[lab], help=text, description=text)
    reproduce.add_argument("--seeds", nargs="+", help="such as 0, 0-4 or 0,2 (default: 0)")
    reproduce.add_argument(
        "--only", nargs="+", action="extend", metavar="NOTEBOOK", help="such as 03_table1"
    )
    reproduce.add_argument("--dry-run", action="store_true", help="list the runs and their time")

    text = "train one cell of Table 1, and print it beside ours and the paper's"
    run = commands.add_parser("run", parents=[lab], help=text, description=text)
    run.add_argument("--model", required=True, type=str.lower, choices=MODELS)
    run.add_argument("--setting", required=True, help="problems of depth 1/2/3, as in 1000/5000/0")
    run.add_argument("--seed", dest="seeds", type=int, default=0, metavar="SEED")

    text = "answer problems with a trained model"
    solve = commands.add_parser("solve", help=text, description=text)
    solve.add_argument("problems", nargs="*", metavar="PROBLEM", help='such as "a=40, b=a+12, b=?"')
    solve.add_argument("--file", help="UTF-8 text, one problem a line; - is standard input")
    text = f"{', '.join(SHIPPED)} or a run's folder (default: ponder)"
    solve.add_argument("--model", default="ponder", help=text)
    solve.add_argument("--json", action="store_true", help="print one JSON object a line")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 on failure, 2 on wrong input and 130 when interrupted."""
    top = parser()
    arguments, extra = top.parse_known_args(argv)
    if extra and (arguments.command != "solve" or any(x.startswith("-") for x in extra)):
        top.error(f"unrecognised arguments: {' '.join(extra)}")
    try:
        if arguments.command == "solve":
            from paperlib.commands.solve import solve

            problems = arguments.problems + extra  # they may stand on both sides of an option
            return solve(problems, arguments.file, arguments.model, arguments.json)
        from paperlib.commands import reproduce
        from paperlib.lab import PARAMETERS, Lab

        lab = Lab(**{name: getattr(arguments, name) for name in PARAMETERS})
        if arguments.command == "run":
            reproduce.run(lab, arguments.model, arguments.setting)
        else:
            reproduce.reproduce(lab, arguments.only, arguments.dry_run)
        return 0
    except KeyboardInterrupt:
        print("paperlib: interrupted; the same command goes on from here", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `paperlib solve ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError) as error:
        print(f"paperlib: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) and not isinstance(error, BadFile) else 1
