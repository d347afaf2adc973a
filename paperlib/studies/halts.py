"""Figures 3 and 4 in full: the mass of p_n, where it halts, and where its answer has settled."""

from __future__ import annotations

from paperlib.config import BETAS, FIGURES
from paperlib.experiments import PAPER_CELLS, Cell
from paperlib.workspace import variants


def _under(beta: float, regulariser: str = "kl") -> Cell:
    loss = {"beta": beta, "regulariser": regulariser}
    loss |= {variants.PRETRAINING + name: value for name, value in loss.items()}
    return Cell("ponder", FIGURES, then=variants.changing(fresh=0, **loss))


PRIORS = {f"β = {beta}": _under(beta) for beta in BETAS[1:]}
PRIORS[f"the authors' regulariser, β = {BETAS[0]}"] = _under(BETAS[0], "linear")
CELLS = {
    "halts": PAPER_CELLS["figures"],
    "priors": list(PRIORS.values()),
    "no_gate": [Cell("loop", FIGURES, then=variants.changing(fresh=0))],
}
SEEDS = {"halts": range(10, 22), "priors": range(10, 13), "no_gate": range(10, 13)}
