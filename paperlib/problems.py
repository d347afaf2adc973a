"""The formal language: problems, their spelling, their exact answers and their depth."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

MAX_LENGTH = 10_000  # characters in one problem
MAX_VARIABLES = 300  # so also equations
MAX_DIGITS = 9

Operand = int | str
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}

# Full-width ASCII and list separators only. Unicode's NFKC would also turn 3³ into 33.
_TYPED = {0xFF01 + i: 0x21 + i for i in range(94)} | dict.fromkeys(map(ord, "、､;；"), ord(","))
_TYPED |= str.maketrans("×·⋅∗−–ー", "****---")
_QUOTES = "\"'`“”‘’「」『』«»"
NAME = "[a-z][a-z0-9_]*"
_MOD = "(?<![a-z_])mod(?:ulo)?"
_MODULUS = rf"\(?\s*{_MOD}\s*([0-9]+)\s*\)?\s*"


class BadProblem(ValueError):
    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this one line in place of the traceback."""
        return [f"Cannot use this problem: {self}"]


@dataclass(frozen=True, slots=True)
class Equation:
    """`name = operands[0]`, or two operands with `operator` between them."""

    name: str
    operands: tuple[Operand, ...]
    operator: str = "+"

    def __str__(self) -> str:
        return f"{self.name}={self.operator.join(map(str, self.operands))}"

    @property
    def inputs(self) -> list[str]:
        """The variables on the right-hand side."""
        return [x for x in self.operands if isinstance(x, str)]

    @property
    def constants(self) -> list[int]:
        return [x for x in self.operands if isinstance(x, int)]


@dataclass(frozen=True, slots=True)
class Problem:
    """Equations and a question: one variable, or a plain sum such as `(25, 32)`.

    `depth` is the number of equations that the answer needs; the others are dummies. With a
    `modulus`, every value is a remainder from 0 to `modulus` − 1.
    """

    equations: tuple[Equation, ...]
    question: tuple[Operand, ...]
    operator: str = "+"  # the question's
    modulus: int | None = None
    answer: int = field(init=False, compare=False)
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        if self.modulus is not None and self.modulus < 2:
            raise BadProblem(f"the modulus must be at least 2, not {self.modulus}")
        values: dict[str, int] = {}
        needs: dict[str, set[str]] = {}
        for equation in (*self.in_solving_order(), Equation("?", self.question, self.operator)):
            if equation.operator not in OPERATORS:
                raise BadProblem(_not_an_operator(equation.operator))
            is_product = equation.operator == "*" and not self.equations
            if equation.operator != "+" and not (self.modulus or is_product):
                raise BadProblem(f'"{equation.operator}" needs a modulus, as in "b=? mod 7"')
            numbers = [values[x] if isinstance(x, str) else x for x in equation.operands]
            value = reduce(OPERATORS[equation.operator], numbers)
            values[equation.name] = value % self.modulus if self.modulus else value
            needs[equation.name] = {y for x in equation.inputs for y in (x, *needs[x])}
        object.__setattr__(self, "answer", values["?"])
        object.__setattr__(self, "depth", len(needs["?"]))

    def __str__(self) -> str:
        ending = f" mod {self.modulus}" if self.modulus else ""
        if not self.equations:
            return f" {self.operator} ".join(map(str, self.question)) + " =" + ending
        question = self.operator.join(map(str, self.question)) + "=?"
        return ", ".join([*map(str, self.equations), question]) + ending

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"

    @property
    def n_equations(self) -> int:
        return len(self.equations)

    @property
    def group(self) -> dict[str, int]:
        """Validation scores each group apart."""
        return {"depth": self.depth, "n_equations": self.n_equations}

    @property
    def constants(self) -> list[int]:
        """Every number in the problem, in reading order."""
        operands = [x for e in self.equations for x in e.operands] + list(self.question)
        return [x for x in operands if isinstance(x, int)]

    @property
    def operators(self) -> set[str]:
        return {self.operator, *(e.operator for e in self.equations)}

    def in_solving_order(self) -> list[Equation]:
        """The equations, each after those that it uses."""
        defined: dict[str, Equation] = {}
        for equation in self.equations:
            if equation.name in defined:
                raise BadProblem(f"{equation.name} is defined twice")
            defined[equation.name] = equation
        order: dict[str, Equation] = {}
        for x in (*defined, *self.question):
            if isinstance(x, str) and x not in order:
                _visit(x, (), defined, order)
        return list(order.values())

    def renamed(self, names: Mapping[str, str]) -> Problem:
        """The same problem with the variables in `names` replaced."""

        def rename(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
            return tuple(names.get(x, x) if isinstance(x, str) else x for x in operands)

        equations = (
            Equation(names.get(e.name, e.name), rename(e.operands), e.operator)
            for e in self.equations
        )
        return replace(self, equations=tuple(equations), question=rename(self.question))


@dataclass(frozen=True, slots=True)
class Text:
    """An example of a user's own task, in no language that we know."""

    input: str
    answer: str | None = None
    label: str = ""

    def __str__(self) -> str:
        return self.input

    @property
    def group(self) -> dict[str, str]:
        return {"group": self.label}


Example = Problem | Text


def _visit(
    name: str, path: tuple[str, ...], defined: dict[str, Equation], order: dict[str, Equation]
) -> None:
    """Add `name`'s equation to `order`, after those that it uses. `path` waits for it."""
    if name not in defined:
        raise BadProblem(f"{name} is not defined")
    if name in path:
        *others, last = sorted(path[path.index(name) :])
        if not others:
            raise BadProblem(f"{last} depends on itself")
        raise BadProblem(f"{', '.join(others)} and {last} depend on each other")
    for x in defined[name].operands:
        if isinstance(x, str) and x not in order:
            _visit(x, (*path, name), defined, order)
    order[name] = defined[name]


def parse(text: str) -> Problem:
    """Read a problem such as `a=1, b=a+1, b=?`, `922*312=` or `x1=3, x2=x1*4, x2=? mod 7`."""
    if not isinstance(text, str):
        raise BadProblem(f"a problem is text such as 'a=1, b=a+1, b=?', not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise BadProblem(f"the problem is longer than the limit of {MAX_LENGTH:,} characters")
    if "\ufffd" in text or "\0" in text:
        raise BadProblem("this is not UTF-8 text; save the file as UTF-8")
    text = text.translate(_TYPED).strip().lower().replace("\ufeff", "")  # a BOM, in joined files
    if quoted := re.fullmatch(
        f"[{_QUOTES}](.*)[{_QUOTES}][,\\s]*", text
    ):  # of the whole, or each cell
        text = re.sub(f"[{_QUOTES}]\\s*,\\s*[{_QUOTES}]", ",", quoted[1])
    if reserved := re.search(rf"(?:^|,)\s*(\w*{_MOD}[0-9]*)\s*=\s*[^\s,?]", text):
        raise BadProblem(f'"{reserved[1]}" cannot be a variable; a modulus is written "b=? mod 7"')
    text, modulus = _without_modulus(re.sub(r"^q\s*:", "", text))
    text = re.sub(r"\?\s*[.。][\s,]*$", "?", text)
    text = re.sub(r"^(\s*[0-9]+\s*[-+*x]\s*[0-9]+)[\s?.。]*$", r"\1=", text)  # a lone sum
    equations, questions = [], []
    for part in filter(None, map(str.strip, text.split(","))):
        left, equals, right = map(str.strip, part.partition("="))
        if not equals or not left:
            raise BadProblem(f"{_quoted(part)} is not an equation")
        if "=" in right:
            raise BadProblem(f'{_quoted(part)} has more than one "="; put commas between equations')
        if right in ("", "?"):
            questions.append(_expression(left))
        elif re.fullmatch(NAME, left):
            equations.append(Equation(left, *_expression(right)))
        else:
            raise BadProblem(
                f"{_quoted(left)} is not a variable; use a name such as b, x1 or total"
            )
    if not questions:
        raise BadProblem("there is no question; end with one such as b=?")
    if len(questions) > 1:
        count = "two" if len(questions) == 2 else len(questions)
        raise BadProblem(f"there are {count} questions; ask one")
    if len(equations) > MAX_VARIABLES:
        raise BadProblem(f"there are {len(equations)} equations; the limit is {MAX_VARIABLES}")
    problem = Problem(tuple(equations), *questions[0], modulus)
    if problem.answer >= 2**63:
        raise BadProblem("the answer does not fit in 64 bits")
    return problem


def as_problem(problem: Problem | str) -> Problem:
    """`problem` itself, or its parse; an error then quotes the text."""
    if isinstance(problem, Problem):
        return problem
    try:
        return parse(problem)
    except ValueError as error:
        raise BadProblem(f"{_quoted(str(problem))}: {error}") from None


def _without_modulus(text: str) -> tuple[str, int | None]:
    """Take `mod 7` or `(mod 7)` out of the text. It holds for the whole problem."""
    moduli = {_number(digits) for digits in re.findall(_MODULUS, text)}
    if len(moduli) > 1:
        raise BadProblem("there is more than one modulus; one holds for the whole problem")
    text = re.sub(rf"^{_MODULUS}:?(?=\s*[a-z,])", "\0,", text)  # \0 marks the parts that had it
    parts = re.sub(rf"{_MODULUS}(?:(?=[,=])|[.。]?$)", "\0", text).split(",")
    if any(re.search(f"{_MOD}(?![a-z_])", part) for part in parts):
        raise BadProblem('"mod" needs a whole number, at the end of an equation: "b=? mod 7"')
    if not moduli:
        return text, None
    modulus, others = moduli.pop(), ",".join(part for part in parts if "\0" not in part)
    largest = max(map(_number, re.findall(r"\b[0-9]+", others)), default=0)
    on_equations_only = all(re.search(r"=\s*[\w(]", part) for part in parts if "\0" in part)
    if on_equations_only and (largest >= modulus or re.search("[-+*]", others)):
        raise BadProblem('only some equations have "mod"; put it on all, or after the question')
    return ",".join(parts).replace("\0", ""), modulus


def _expression(text: str) -> tuple[tuple[Operand, ...], str]:
    """Its operands and its operator. Brackets may stand around the whole."""
    text = re.sub(r"^\((.*)\)$", r"\1", text)
    for character in text:
        if character in "/^%÷()":
            raise BadProblem(_not_an_operator(character))
        if character in "⁰¹²³⁴⁵⁶⁷⁸⁹":
            raise BadProblem(f'a superscript is not a digit: "{character}"')
    parts = [part.strip() for part in re.split(r"([-+*])", text)]
    terms, symbols = parts[::2], parts[1::2]
    if any(symbol == "-" and not term for term, symbol in zip(terms, symbols, strict=False)):
        raise BadProblem(f'{_quoted(text)} has "-" as a sign; there are no negative numbers')
    if not all(terms):
        raise BadProblem(f"{_quoted(text)} lacks an operand")
    if len(terms) > 2:
        raise BadProblem(f"{_quoted(text)} has more than two operands")
    return tuple(map(_operand, terms)), symbols[0] if symbols else "+"


def _not_an_operator(symbol: str) -> str:
    return f'"{symbol}" is not an operator of the language, which has +, * and, with "mod 7", -'


def _number(digits: str) -> int:
    if int(digits) >= 10**MAX_DIGITS:
        raise BadProblem(f"{_quoted(digits)} is longer than the limit of {MAX_DIGITS} digits")
    return int(digits)


def _operand(term: str) -> Operand:
    if re.fullmatch(NAME, term):
        return term
    if re.fullmatch("[0-9]+", term):
        return _number(term)
    if re.fullmatch(r"[0-9]*\.[0-9]+", term):
        raise BadProblem(f"only whole numbers are allowed, not {term}")
    hint = '; multiply with "*" or "×"' if re.fullmatch(r"[0-9]+\s*x\s*[0-9]+", term) else ""
    raise BadProblem(f"{_quoted(term)} is neither a number nor a variable{hint}")


def _quoted(text: str) -> str:
    """`text` for a one-line message: short, and with invisible characters spelt out."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:60])
    return f'"{shown}{"..." if len(text) > 60 else ""}"'
