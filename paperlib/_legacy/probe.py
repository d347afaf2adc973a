"""Can each variable's value be read from the encoder's state? A linear probe for its last digit."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import data, tokens
from paperlib.architectures._building import build_model
from paperlib.config import MAX_EQUATIONS
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.workspace.store import Run

ROLES = {"asked": "black", "needed": plots.PALETTE[5], "dummy": plots.PALETTE[4]}
CONTROLS = {"untrained model": ":", "shuffled labels": "--"}


def sites(problem: Problem) -> list[int]:
    """For each variable along the chain, the place of the last digit of its equation's number."""
    text = tokens.spell(problem)
    ends = {match[1]: match.end() for match in re.finditer(r"([a-z])=(?:[a-z]\+)?\d+", text)}
    return [ends[equation.name] - 1 for equation in problem.in_solving_order()]


@torch.no_grad()
def states_at_sites(model: Transformer, problems: Sequence[Problem]) -> Tensor:
    """-> (chain position, step, problem, width)"""
    source = tokens.encode([tokens.spell(p) for p in problems], model.config.vocabulary)
    places, found = torch.tensor([sites(p) for p in problems]), []
    for chunk, where in zip(source.split(128), places.split(128), strict=True):
        states = torch.stack(model.encode(model.embed(chunk)))
        found.append(model.norm(states[:, torch.arange(len(chunk))[:, None], where]))
    return torch.cat(found, dim=1).permute(2, 0, 1, 3)


def read_digit(states: Tensor, digits: Tensor) -> Tensor:
    """Held-out accuracy of softmax regression.  (probes, problems, width), (problems,) -> (probes,)

    Each probe is fitted on three quarters of the problems, whitened, and scored on the rest.
    """
    n = 3 * len(digits) // 4
    centred = states - states[:, :n].mean(dim=1, keepdim=True)
    variances, axes = torch.linalg.eigh(centred[:, :n].mT @ centred[:, :n] / n)
    x = F.pad(centred @ axes / (variances[:, None].abs() + 1e-4).sqrt(), (0, 1), value=1.0)
    weights = torch.zeros(len(x), 10, x.shape[2])
    optimiser = torch.optim.Adam([weights], lr=0.2, weight_decay=1e-4)
    fitted, wanted = x[:, :n].contiguous(), F.one_hot(digits[:n], 10).T
    for _ in range(150):
        weights.grad = ((weights @ fitted.mT).softmax(dim=1) - wanted) @ fitted / n
        optimiser.step()
    return ((weights @ x[:, n:].mT).argmax(dim=1) == digits[n:]).float().mean(dim=1)


def measure(run: Run, count: int) -> pd.DataFrame:
    """A probe for each depth, chain position and step, on the paper's chains of four equations."""
    config, rows = run.config, []
    trained, untrained = run.model(), build_model(config.model, config.seed).eval()
    for depth in range(1, len(config.data.setting or ()) + 1):
        problems = data.make_chains(
            2 * count, depth, MAX_EQUATIONS, seed=config.seed, max_constant=config.data.max_constant
        )
        digits = torch.tensor([data.canonical(p)[1:] for p in problems]).cumsum(dim=1).T % 10
        ours, blank = states_at_sites(trained, problems), states_at_sites(untrained, problems)
        order = torch.randperm(len(problems), generator=torch.Generator().manual_seed(config.seed))
        for i, labels in enumerate(digits):
            role = "asked" if i + 1 == depth else "needed" if i + 1 < depth else "dummy"
            probes = {role: read_digit(ours[i], labels)}
            if role == "asked":
                probes["untrained model"] = read_digit(blank[i], labels)
                probes["shuffled labels"] = read_digit(ours[i], labels[order])
            for case, accuracies in probes.items():
                rows += [(depth, i + 1, case, n + 1, a) for n, a in enumerate(accuracies.tolist())]
    return pd.DataFrame(rows, columns=["depth", "position", "case", "step", "accuracy"])


STUDY = Study("probe", "ponders", measure)


def best_step(table: pd.DataFrame) -> pd.DataFrame:
    """Each probe's accuracy at its best step; where depths share a case, their mean."""
    best = table.groupby(["model", "seed", "position", "case", "depth"], sort=False).accuracy.max()
    return best.groupby(["model", "seed", "position", "case"], sort=False).mean().reset_index()


def draw(table: pd.DataFrame) -> Figure:
    """A row for each model, a panel for each chain position."""
    models, lines = table.model.unique(), {}
    figure, axes = plots.panels(MAX_EQUATIONS, 11, 0.6 + 2.6 * len(models), rows=len(models))
    panels = table.sort_values("position").groupby(["model", "position"], sort=True)
    for ax, ((model, position), rows) in zip(axes, panels, strict=True):
        for case, probes in rows.sort_values("step").groupby("case"):
            style = {"color": ROLES.get(case, plots.GREY), "linestyle": CONTROLS.get(case, "-")}
            marker = "o" if case in ROLES else ""
            lines[case] = plots.seed_lines(ax, probes, "step", "accuracy", marker=marker, **style)
        ax.set(title=f"{model}\nposition {position}", xlabel="Step", xticks=rows.step.unique())
        ax.set(ylim=(0, 1.03), ylabel="Probe accuracy" if position == 1 else "")
    cases = [*ROLES, *CONTROLS]
    figure.legend([lines[c] for c in cases], cases, loc="outside right upper", frameon=False)
    return figure
