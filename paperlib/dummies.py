"""Problems beyond the paper's single chain: the same question, with other kinds of dummy."""

from __future__ import annotations

import random
from collections.abc import Sequence

from paperlib.config import VARIABLES, check, check_choice
from paperlib.problems import Equation, Operand, Problem

KINDS = {
    "chain": "continue the chain past the asked variable, as in the paper",
    "branch": "each add to an earlier variable of the chain (at depth 1, to the asked one)",
    "constant": "are unrelated constants",
    "second_chain": "form a chain of their own (a single one is an unrelated constant)",
}
ANY = "any"  # each dummy is a constant or adds to any variable before it
MIX = {"chain": 2, "branch": 1, "constant": 1, "second_chain": 3, ANY: 2}  # more of the hard ones


def draw(rng: random.Random, kind: str, depth: int, constants: Sequence[int]) -> Problem:
    """An equation for each constant: the first `depth` are needed, the rest dummies of `kind`.

    Generators in the same state give the same names and order, whatever the kind and constants.
    """
    check_choice("kind of dummy", kind, [*KINDS, ANY])
    check("depth", depth, 1, len(VARIABLES))
    check("the number of equations", len(constants), depth, len(VARIABLES))
    names = rng.sample(VARIABLES, len(VARIABLES))
    equations = []
    for i, constant in enumerate(constants):
        source = _source(kind, depth, i, rng.random())
        operands: list[Operand] = [constant] if source is None else [names[source], constant]
        flip = rng.random() < 0.5
        equations.append(Equation(names[i], tuple(operands[::-1] if flip else operands)))
    rng.shuffle(equations)
    return Problem(tuple(equations), (names[depth - 1],))


def _source(kind: str, depth: int, i: int, chance: float) -> int | None:
    """The earlier equation whose variable equation `i` adds to; None for a bare constant."""
    if i < depth or kind == "chain":
        return i - 1 if i else None
    if kind == "branch":
        return int(chance * max(depth - 1, 1))
    if kind == "second_chain":
        return i - 1 if i > depth else None
    if kind == ANY:
        return [None, *range(i)][int(chance * (i + 1))]
    return None


def draw_mixed(rng: random.Random, depth: int, n_equations: int, max_constant: int) -> Problem:
    """Any kind of dummy. A quarter of these problems favour short numbers, as people do."""
    limits = rng.choices([[max_constant], [9], [9, 99, max_constant]], [0.75, 0.1, 0.15])[0]
    constants = [rng.randint(0, min(rng.choice(limits), max_constant)) for _ in range(n_equations)]
    return draw(rng, rng.choices(list(MIX), list(MIX.values()))[0], depth, constants)
