"""Greedy decoding with real early exit. Every function returns rows in the order it was given."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import pandas as pd
import torch
from torch import Tensor, nn

from paperlib import halting, tokens
from paperlib.config import check
from paperlib.curriculum import CHOSEN
from paperlib.data import why_unfamiliar
from paperlib.experiments import GENERAL_DATA
from paperlib.models import Input, Ponder, Transformer, config_of, device_of
from paperlib.problems import Problem, as_problem

BATCH_CHARACTERS = 6000  # keeps a batch's states in the CPU's cache
MAX_STEPS = 1000

Problems = Iterable[Problem | str] | Problem | str


class UnfamiliarProblem(UserWarning):
    """A problem lies outside what the model was trained on."""


def solve(
    model: nn.Module,
    problems: Problems,
    *,
    halt: halting.HaltRule | None = None,
    max_steps: int | None = None,
) -> pd.DataFrame:
    """A row per problem: problem, prediction, answer, correct, steps.

    `halt` replaces Ponder's halting rule, and `max_steps` the N that the model was trained with.
    The prediction is missing where the model wrote no number or cannot spell the problem.
    """
    parsed = _parsed(problems)
    _warn(model, parsed)
    return predict(model, parsed, halt=halt, max_steps=max_steps)


def predict(
    model: nn.Module,
    problems: Sequence[Problem],
    *,
    halt: halting.HaltRule | None = None,
    max_steps: int | None = None,
) -> pd.DataFrame:
    """`solve` for parsed problems, without the warning."""
    if halt is not None and not (isinstance(model, Ponder) and callable(halt)):
        raise ValueError("halt must be a function of λ_1 … λ_n, and needs a Ponder model")
    n_steps, config = _n_steps(model, max_steps), config_of(model)
    predictions: list[int | None] = [None] * len(problems)
    steps: list[int | None] = [None] * len(problems)
    with _evaluating(model):
        for rows, source in _batches(model, problems):
            for local, written, step in _answers(model, source, halt, n_steps):
                numbers = tokens.decode(written, config.vocabulary)
                for i, number in zip(local.tolist(), numbers, strict=True):
                    predictions[rows[i]], steps[rows[i]] = number, step
    table = _table(problems, predictions)
    return table.assign(steps=pd.array(steps, dtype="Int64" if None in steps else "int64"))


def score(model: Transformer, problems: Sequence[Problem]) -> pd.DataFrame:
    """`solve`'s table, with each problem's depth, equation count and expected halting step."""
    logits = halting_logits(model, problems, model.config.steps)
    return predict(model, problems).assign(
        expected_steps=halting.expected_step(logits).double().numpy().round(3),
        depth=[problem.depth for problem in problems],
        n_equations=[problem.n_equations for problem in problems],
    )


def trace(model: nn.Module, problems: Problems, *, max_steps: int | None = None) -> pd.DataFrame:
    """A row per problem and step: problem, step, lambda, p, prediction, answer, correct.

    λ_N is shown as 1, which is what makes p sum to 1. Vanilla and Loop have λ = 0 before that.
    """
    if not isinstance(model, Transformer):
        raise ValueError("trace needs a paperlib model, or a subclass of one")
    parsed, n_steps = _parsed(problems), _n_steps(model, max_steps)
    _warn(model, parsed)
    predictions: list[int | None] = [None] * (len(parsed) * n_steps)
    with _evaluating(model):
        for rows, source in _batches(model, parsed):
            x = model.embed(source)
            states = model.encode(x, n_steps)
            for n in range(n_steps):
                written = _write(model, states[: n + 1], x.padding)
                numbers = tokens.decode(written, model.config.vocabulary)
                for row, number in zip(rows, numbers, strict=True):
                    predictions[row * n_steps + n] = number
    logits = halting_logits(model, parsed, n_steps)
    lambdas = logits.sigmoid().index_fill(1, torch.tensor(n_steps - 1), 1.0)
    table = _table([problem for problem in parsed for _ in range(n_steps)], predictions)
    table.insert(1, "step", list(range(1, n_steps + 1)) * len(parsed))
    table.insert(2, "lambda", lambdas.flatten().double().numpy())
    table.insert(3, "p", halting.halting_distribution(logits).flatten().double().numpy())
    return table


def halting_logits(model: Transformer, problems: Sequence[Problem], n_steps: int) -> Tensor:
    """The logits of λ_1 … λ_N, without halting.  -> (problems, N)"""
    if not isinstance(model, Ponder):
        return torch.full((len(problems), n_steps), -torch.inf)
    logits = torch.full((len(problems), n_steps), torch.nan)
    with _evaluating(model):
        for rows, source in _batches(model, problems):
            states = model.encode(model.embed(source), n_steps)
            logits[rows] = torch.stack([model.halting_logit(s) for s in states], 1).float().cpu()
    return logits


def caveat(model: nn.Module, problem: Problem) -> str | None:
    """Why the model's answer to `problem` should not be trusted, or None."""
    trained_on = getattr(model, "trained_on", None)
    if reason := tokens.why_unspellable(problem, config_of(model).vocabulary):
        text = f"no prediction: {reason}"
    elif trained_on and (reason := why_unfamiliar(problem, trained_on)):
        text = f"outside what the model was trained on: {reason}"
    else:
        return None
    if not trained_on or (trained_on.modulus if problem.modulus else trained_on.mixed):
        return text
    if problem.modulus:
        return f'{text}; the model "ponder-modular" knows mod {CHOSEN.modulus}'
    if why_unfamiliar(problem, GENERAL_DATA):
        return f'{text}; the model "ponder-general" knows more, but not this either'
    return f'{text}; try the model "ponder-general"'


def _answers(
    model: nn.Module, source: Tensor, halt: halting.HaltRule | None, n_steps: int
) -> Iterator[tuple[Tensor, Tensor, int | None]]:
    """Rows of `source`, their answers' tokens and their step, as they halt and leave the batch."""
    rows = torch.arange(len(source), device=source.device)
    if not isinstance(model, Transformer):
        yield from _answers_by_forward(model, source)
        return
    x = model.embed(source)
    if not isinstance(model, Ponder):
        yield rows, _write(model, model.encode(x, n_steps), x.padding), n_steps
        return
    rule = halt or halting.cumulative()
    states: list[Tensor] = []
    lambdas = torch.empty(len(source), 0, device=source.device)
    for n in range(n_steps - 1):
        states.append(model.step(n, x, states[-1] if states else x.embedded))
        lambdas = torch.cat([lambdas, model.halting_logit(states[-1]).sigmoid()[:, None]], dim=1)
        stop = torch.as_tensor(rule(lambdas), device=source.device)
        if stop.dtype != torch.bool or stop.shape not in (rows.shape, ()):
            raise ValueError("a halting rule must return one bool for each row of its argument")
        stop = stop.expand(len(rows))
        if stop.any():
            yield rows[stop], _write(model, [s[stop] for s in states], x.padding[stop]), n + 1
            go = ~stop
            if not go.any():
                return
            rows, lambdas, states = rows[go], lambdas[go], [s[go] for s in states]
            x = Input(*(part[go] for part in x))
    states.append(model.step(n_steps - 1, x, states[-1] if states else x.embedded))
    yield rows, _write(model, states, x.padding), n_steps


def _answers_by_forward(
    model: nn.Module, source: Tensor
) -> Iterator[tuple[Tensor, Tensor, int | None]]:
    """The same for a user's own module, of which only `forward` is known."""
    length, rows = config_of(model).answer_length, torch.arange(len(source), device=source.device)
    first = model(source, torch.full_like(source[:, :1], tokens.CLS))
    if isinstance(first, Tensor):
        yield rows, _greedy(partial(model, source), len(rows), length, source.device), None
        return
    steps = halting.halting_step(first[1], halting.cumulative())

    def decode(prefix: Tensor) -> Tensor:
        return model(source, prefix)[0][rows, steps - 1]

    written = _greedy(decode, len(rows), length, source.device)
    for step in steps.unique().tolist():
        yield rows[steps == step], written[steps == step], step


def _write(model: Transformer, states: Sequence[Tensor], padding: Tensor) -> Tensor:
    decode = partial(model.decode, memories=model.memories(states, padding))
    return _greedy(decode, len(padding), model.config.answer_length, padding.device)


def _greedy(
    decode: Callable[[Tensor], Tensor], rows: int, length: int, device: torch.device
) -> Tensor:
    prefix = torch.full((rows, 1), tokens.CLS, device=device)
    for _ in range(length):
        prefix = torch.cat([prefix, decode(prefix)[:, -1:].argmax(dim=-1)], dim=1)
    return prefix[:, 1:]


def _batches(model: nn.Module, problems: Sequence[Problem]) -> Iterator[tuple[list[int], Tensor]]:
    """Batches of one length each, so that nothing is spent on padding."""
    vocabulary = config_of(model).vocabulary
    respelt = (tokens.respelt(problem, vocabulary) for problem in problems)
    texts = {i: tokens.spell(problem) for i, problem in enumerate(respelt) if problem}
    by_length = sorted(texts, key=lambda i: len(texts[i]))
    for length, group in groupby(by_length, key=lambda i: len(texts[i])):
        rows, size = list(group), max(1, BATCH_CHARACTERS // length)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            yield chunk, tokens.encode([texts[i] for i in chunk], vocabulary).to(device_of(model))


def _table(problems: Sequence[Problem], predictions: Sequence[int | None]) -> pd.DataFrame:
    answers = [problem.answer for problem in problems]
    correct = [a == b for a, b in zip(predictions, answers, strict=True)]
    return pd.DataFrame(
        {
            "problem": [str(problem) for problem in problems],
            "prediction": pd.array(predictions, dtype="Int64"),
            "answer": pd.array(answers, dtype="int64"),
            "correct": pd.array(correct, dtype="bool"),
        }
    )


def _parsed(problems: Problems) -> list[Problem]:
    if isinstance(problems, str) or not isinstance(problems, Iterable):
        return [as_problem(problems)]
    return [as_problem(problem) for problem in problems]


def _n_steps(model: nn.Module, max_steps: int | None) -> int:
    if not isinstance(model, nn.Module):
        raise ValueError(f"expected a model, such as load('ponder'), not {type(model).__name__}")
    if max_steps is None:
        return config_of(model).steps
    if not isinstance(model, Transformer):
        raise ValueError("max_steps needs a paperlib model, or a subclass of one")
    check("max_steps", max_steps, 1, MAX_STEPS if model.shares_weights else model.config.steps)
    return max_steps


def _warn(model: nn.Module, problems: Sequence[Problem]) -> None:
    flagged = [(p, reason) for p in problems if (reason := caveat(model, p))]
    if flagged:
        more = f" ({len(flagged) - 1:,} more flagged)" if len(flagged) > 1 else ""
        warnings.warn(f'"{flagged[0][0]}": {flagged[0][1]}{more}', UnfamiliarProblem, stacklevel=3)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)
