"""Seeded generators for the paper's two data sets, and their splits."""

from __future__ import annotations

import hashlib
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from paperlib import dummies, modular
from paperlib.config import MAX_EQUATIONS, MAX_PROBLEMS, VARIABLES, DataConfig, as_setting, check
from paperlib.problems import Equation, Operand, Problem, as_problem

TEST_SHARE = 0.2  # the paper's 8:2
VALIDATION_SHARE = 0.1  # of the remaining 80%
MIXED_SHARE = 0.025  # in place of both: mixed sets are large, and scoring takes time
MODULAR_SHARE = 0.05  # validation problems of each depth, for each of the commonest depth


@dataclass(frozen=True, repr=False)
class Dataset:
    """Three sequences of problems. Text is parsed."""

    train: Sequence[Problem]
    validation: Sequence[Problem]
    test: Sequence[Problem] = ()

    def __post_init__(self) -> None:
        for name, part in vars(self).items():
            object.__setattr__(self, name, tuple(map(as_problem, part)))

    def __repr__(self) -> str:
        return f"Dataset({', '.join(f'{k}: {len(v):,}' for k, v in vars(self).items())})"

    @classmethod
    def split(
        cls,
        problems: Iterable[Problem | str],
        seed: int = 0,
        test_share: float = TEST_SHARE,
        validation_share: float = VALIDATION_SHARE,
    ) -> Dataset:
        """Drop duplicates, split 8:2 within each depth, and take validation from the 80%."""
        by_depth = defaultdict(list)
        for problem in dict.fromkeys(map(as_problem, problems)):
            by_depth[problem.depth].append(problem)
        train, validation, test = [], [], []
        for depth, group in sorted(by_depth.items()):
            random.Random(f"split {seed} {depth}").shuffle(group)
            n_test = round(test_share * len(group))
            n_held = n_test + round(validation_share * (len(group) - n_test))
            test += group[:n_test]
            validation += group[n_test:n_held]
            train += group[n_held:]
        return cls(train, validation, test)

    def digest(self) -> str:
        """SHA-256 of the three parts, in order."""
        text = "\n\n".join("\n".join(map(str, part)) for part in vars(self).values())
        return hashlib.sha256(text.encode()).hexdigest()


def make_sums(seed: int = 0, max_constant: int = DataConfig.max_constant) -> Dataset:
    """The pretraining set: every ordered pair of operands, 40,000 by default."""
    check("seed", seed, 0)
    check("max_constant", max_constant, 0, math.isqrt(MAX_PROBLEMS) - 1)
    numbers = range(max_constant + 1)
    return Dataset.split((Problem((), (a, b)) for a in numbers for b in numbers), seed)


def make_dataset(
    setting: Sequence[int] | str, seed: int = 0, max_constant: int = DataConfig.max_constant
) -> Dataset:
    """The multi-step set. `setting` counts the problems of depth 1, 2 and 3 before the split."""
    problems = []
    for depth, count in enumerate(as_setting(setting), start=1):
        problems += make_chains(count, depth, seed=seed, max_constant=max_constant)
    return Dataset.split(problems, seed)


def make_mixed(config: DataConfig, seed: int = 0) -> Dataset:
    """`config.setting` draws of each depth, with every kind of dummy. Duplicates are dropped."""
    rng, problems = random.Random(f"mixed {seed}"), []
    for depth, count in enumerate(config.setting or (), start=1):
        sizes = range(depth, config.max_equations + 1)
        for size in rng.choices(sizes, [n - depth + 1 for n in sizes], k=count):  # many dummies
            problems.append(dummies.draw_mixed(rng, depth, size, config))
    return Dataset.split(problems, seed, MIXED_SHARE, MIXED_SHARE)


def make_modular(config: DataConfig, seed: int = 0) -> Dataset:
    """`config.setting` training problems of each depth. Validation goes one level deeper, if the
    chains do, and the test has `config.fresh` problems of every depth. No problem is in two parts.
    """
    counts, deepest = config.setting or (), max(config.chains)
    held = [math.ceil(MODULAR_SHARE * max(counts))] * min(len(counts) + 1, deepest)
    parts: dict[str, list[Problem]] = {}
    seen: set[Problem] = set()
    for part, sizes in {
        "validation": held,
        "test": [config.fresh] * deepest,
        "train": counts,
    }.items():
        rng = random.Random(f"modular {seed} {part}")
        depths = [depth for depth, count in enumerate(sizes, start=1) for _ in range(count)]
        drawn = dict.fromkeys(modular.draw(rng, depth, config) for depth in depths)
        parts[part] = [problem for problem in drawn if problem not in seen]
        seen.update(drawn)
    return Dataset(**parts)


def make_chains(
    count: int,
    depth: int,
    n_equations: int | None = None,
    *,
    seed: int = 0,
    max_constant: int = DataConfig.max_constant,
    exclude: Collection[Problem] = (),
) -> list[Problem]:
    """`count` distinct chains of one depth, none of them in `exclude`.

    Unless it is given, the number of equations is drawn uniformly from `depth` to 4.
    """
    check("the number of problems", count, 0, MAX_PROBLEMS)
    check("depth", depth, 1, MAX_EQUATIONS)
    check("seed", seed, 0)
    check("max_constant", max_constant, 0)
    sizes = range(depth, MAX_EQUATIONS + 1)
    if n_equations is not None:
        check("n_equations", n_equations, depth, len(VARIABLES))
        sizes = range(n_equations, n_equations + 1)
    taken = {p for p in exclude if p.depth == depth and p.n_equations in sizes}
    available = sum(count_chains(n, max_constant) for n in sizes) - len(taken)
    if count > available:
        raise ValueError(f"asked for {count:,} problems of depth {depth}; only {available:,} exist")
    rng = random.Random(f"chains {seed} {depth} {n_equations}")
    found: dict[Problem, None] = {}
    while len(found) < count:
        problem = draw_chain(rng, depth, rng.choice(sizes), max_constant)
        if problem not in taken:
            found[problem] = None
    return list(found)


def draw_chain(rng: random.Random, depth: int, n_equations: int, max_constant: int) -> Problem:
    """One constant, then each equation adds a constant to the variable before it."""
    names = rng.sample(VARIABLES, n_equations)
    equations = [Equation(names[0], (rng.randint(0, max_constant),))]
    for previous, name in zip(names, names[1:], strict=False):
        operands: list[Operand] = [previous, rng.randint(0, max_constant)]
        rng.shuffle(operands)
        equations.append(Equation(name, tuple(operands)))
    rng.shuffle(equations)
    return Problem(tuple(equations), (names[depth - 1],))


def count_chains(n_equations: int, max_constant: int = DataConfig.max_constant) -> int:
    """How many distinct problems `draw_chain` can give for one depth."""
    names, orders = math.perm(len(VARIABLES), n_equations), math.factorial(n_equations)
    return int(names * orders * (max_constant + 1) ** n_equations * 2 ** (n_equations - 1))


@lru_cache(maxsize=2)
def build(config: DataConfig, seed: int) -> Dataset:
    """The data set that a run trains on."""
    if config.setting is None:
        return make_sums(seed, config.max_constant)
    if config.modulus:
        return make_modular(config, seed)
    if config.mixed:
        return make_mixed(config, seed)
    return make_dataset(config.setting, seed, config.max_constant)


def fresh_problems(config: DataConfig, seed: int) -> list[Problem]:
    """`config.fresh` problems for each depth and 2–4 equations, in no part of the run's data."""
    if not config.fresh or config.modulus:
        return []
    data = build(config, seed)
    seen = {*data.train, *data.validation, *data.test}
    return [
        problem
        for depth in (1, 2, 3)
        for n in range(max(depth, 2), MAX_EQUATIONS + 1)
        for problem in make_chains(
            config.fresh, depth, n, seed=seed, max_constant=config.max_constant, exclude=seen
        )
    ]


def canonical(problem: Problem) -> tuple[int, ...]:
    """What is left of a chain when names, equation order and operand order are forgotten."""
    constants = [x for e in problem.in_solving_order() for x in e.constants]
    return (problem.depth, *constants)


def why_unfamiliar(problem: Problem, config: DataConfig) -> str | None:
    """How `problem` differs from all that `config` generates, or None if it does not."""
    if problem.modulus != config.modulus:
        return f"it knows only mod {config.modulus}" if config.modulus else "it has a modulus"
    if config.modulus and not all(0 < x < config.modulus for x in problem.constants):
        return f"a number is not from 1 to {config.modulus - 1}"
    if max(problem.constants) > config.max_constant:
        return f"a number is above {config.max_constant}"
    if config.setting is None:
        is_sum = not problem.equations and len(problem.question) == 2
        return None if is_sum else "it is not a plain sum of two numbers"
    if not problem.equations:
        forgotten = "plain sums appear in pretraining only, and fine-tuning forgets them"
        return "it has no equations" if config.modulus else forgotten
    if len(problem.question) > 1 or isinstance(problem.question[0], int):
        return "the question is not a single variable"
    if problem.n_equations > (most := sum(config.chains) or config.max_equations):
        return f"it has more than {most} equations"
    if any(len(e.inputs) != len(e.operands) - 1 for e in problem.equations):
        return "an equation is neither a constant nor a variable with a constant"
    used = [name for e in problem.equations for name in e.inputs]
    chains = len(config.chains) or 1
    if not (config.mixed or len(used) == len(set(used)) >= problem.n_equations - chains):
        shape = f"at most {chains} chains" if chains > 1 else "a single chain"
        return f"its equations do not form {shape}"
    if problem.depth > len(config.setting) or not config.setting[problem.depth - 1]:
        return f"it has depth {problem.depth}"
    return None


def check_setting(config: DataConfig) -> None:
    """Raise `ValueError` if a run on `config` would have nothing to validate on."""
    smallest = next(
        n for n in range(1, 100) if round(VALIDATION_SHARE * (n - round(TEST_SHARE * n)))
    )
    if config.setting and max(config.setting) < smallest:
        raise ValueError(f"the setting is too small to split: one depth needs {smallest} problems")
