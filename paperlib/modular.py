"""Harder problems: several chains that add, subtract and multiply, with a modulus."""

from __future__ import annotations

import random

from paperlib.config import MODULAR_VARIABLES, DataConfig, check, check_choice
from paperlib.problems import OPERATORS, Equation, Operand, Problem


def draw(
    rng: random.Random, depth: int, config: DataConfig, operator: str | None = None
) -> Problem:
    """Chains of the lengths `config.chains`, shuffled together, and a question at `depth` in one.

    The equations do not depend on the depth. Constants are never 0, so with a prime modulus no
    link forgets its input. `operator` is used for every link that the answer needs; generators in
    the same state give the same problem in all else.
    """
    check("the modulus", config.modulus, 2)
    check("the number of equations", sum(config.chains), 1, len(MODULAR_VARIABLES))
    check("depth", depth, 1, max(config.chains))
    check_choice("operator", operator or "+", OPERATORS)
    letters = iter(rng.sample(MODULAR_VARIABLES, sum(config.chains)))
    chains = [[next(letters) for _ in range(length)] for length in config.chains]
    needed = rng.choice([chain for chain in chains if len(chain) >= depth])[:depth]
    constants, symbols, equations = range(1, config.modulus or 0), list(OPERATORS), []
    for chain in chains:
        equations.append(Equation(chain[0], (rng.choice(constants),)))
        for previous, name in zip(chain, chain[1:], strict=False):
            operands: tuple[Operand, ...] = (previous, rng.choice(constants))
            order, symbol = rng.choice((1, -1)), rng.choice(symbols)
            chosen = operator if operator and name in needed else symbol
            equations.append(Equation(name, operands[::order], chosen))
    rng.shuffle(equations)
    return Problem(tuple(equations), (needed[-1],), modulus=config.modulus)
