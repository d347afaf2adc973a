"""Answers, with real early exit. Every function returns rows in the order it was given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from paperlib import _recorder, halting, positions, tokens
from paperlib._plumbing import devices, handed
from paperlib.config import check
from paperlib.models import Ponder, Transformer, config_of, device_of
from paperlib.problems import Example

BATCH_CHARACTERS = 6000  # keeps a batch's states in the CPU's cache
SMALL_WIDTH = 128  # up to here, more threads gain little, and lose much on a busy machine
MAX_STEPS = 1000

Halted = Iterator[tuple[Tensor, Tensor, int | None]]  # rows of a batch, their answers, their step


def predict(
    model: nn.Module,
    problems: Sequence[Example],
    *,
    halt: halting.HaltRule | None = None,
    max_steps: int | None = None,
) -> pd.DataFrame:
    """A row per problem: problem, prediction, answer, correct, steps."""
    step_count(model, max_steps)
    if halt is not None:
        _check_rule(model, halt)

    def answers(rows: list[int], source: Tensor) -> Halted:
        return _answers(model, source, halt, step_count(model, max_steps, [problems[rows[0]]]))

    return _collect(model, problems, answers)


def score(model: nn.Module, problems: Sequence[Example]) -> pd.DataFrame:
    """`predict`'s table, with each problem's expected halting step and its group."""
    config, expected = config_of(model), torch.full([len(problems)], torch.nan)

    def answers(rows: list[int], source: Tensor) -> Halted:
        recording = _recorder.record(model, source, step_count(model, None, [problems[rows[0]]]))
        if recording.has_steps:
            p = chances(model, recording.halts.float().cpu())
            expected[rows] = (p * torch.arange(1, p.shape[1] + 1)).sum(dim=1)
        return _afterwards(recording, halting.default_rule(config.halting))

    table = _collect(model, problems, answers)
    table["expected_steps"] = expected.double().numpy().round(3)
    return table.join(pd.DataFrame([problem.group for problem in problems]))


def _collect(
    model: nn.Module, problems: Sequence[Example], answers: Callable[[list[int], Tensor], Halted]
) -> pd.DataFrame:
    vocabulary = config_of(model).vocabulary
    predictions: list[Any] = [None] * len(problems)
    steps: list[int | None] = [None] * len(problems)
    with evaluating(model):
        for rows, source in batches(model, problems):
            for local, written, step in answers(rows, source):
                for i, answer in zip(
                    local.tolist(), tokens.decode(written, vocabulary), strict=True
                ):
                    predictions[rows[i]], steps[rows[i]] = answer, step
    table = _table(problems, predictions, vocabulary)
    return table.assign(steps=pd.array(steps, dtype="Int64" if None in steps else "int64"))


def each_step(
    model: nn.Module, problems: Sequence[Example], max_steps: int | None = None
) -> pd.DataFrame:
    """A row per problem and step: problem, step, lambda, p, prediction, answer, correct.

    λ_N is shown as 1, which is what makes p sum to 1. Vanilla and Loop have λ = 0 before that.
    """
    n_steps, vocabulary = step_count(model, max_steps, problems), config_of(model).vocabulary
    predictions: list[Any] = [None] * (len(problems) * n_steps)
    logits = torch.full((len(problems), n_steps), torch.nan)
    with evaluating(model):
        for rows, source in batches(model, problems):
            recording = _recorder.record(model, source, n_steps)
            if not recording.has_steps or recording.halts.shape[1] != n_steps:
                raise ValueError("trace needs a paperlib model, or one that halts within its steps")
            logits[rows] = recording.halts.float().cpu()
            for row, each in zip(rows, recording.answers(), strict=True):
                predictions[row * n_steps : (row + 1) * n_steps] = tokens.decode(each, vocabulary)
    lambdas = logits.sigmoid().index_fill(1, torch.tensor(n_steps - 1), 1.0)
    table = _table([p for p in problems for _ in range(n_steps)], predictions, vocabulary)
    table.insert(1, "step", list(range(1, n_steps + 1)) * len(problems))
    table.insert(2, "lambda", lambdas.flatten().double().numpy())
    table.insert(3, "p", chances(model, logits).flatten().double().numpy())
    return table


def chances(model: nn.Module, logits: Tensor) -> Tensor:
    """p_n, by the model's own way of halting."""
    return handed.HALTING[config_of(model).halting].chances(logits)


def _answers(
    model: nn.Module, source: Tensor, halt: halting.HaltRule | None, n_steps: int
) -> Halted:
    """Rows leave the batch as they halt, unless only the model's `forward` is known."""
    rule = halt or halting.default_rule(config_of(model).halting)
    recording = _recorder.start(model, source)
    if not recording.step_by_step:
        if halting._wanted_by(rule):
            raise ValueError(
                "this rule needs a paperlib model, or a subclass that keeps its forward and encode"
            )
        yield from _afterwards(recording.advance(n_steps), rule)
        return
    rows = torch.arange(len(source), device=source.device)
    for n in range(1, n_steps + 1):
        recording.advance()
        stop = torch.full_like(rows, n == n_steps, dtype=torch.bool)
        if n < n_steps and (halt or isinstance(model, Ponder)):
            stop = recording.stops(rule)
        if stop.any():
            yield rows[stop], recording.answer(n, stop)[0], n
            if stop.all():
                return
            rows = rows[~stop]
            recording.keep(~stop)


def _afterwards(recording: _recorder.Recording, rule: halting.HaltRule) -> Halted:
    """The same, once every row has taken every step."""
    steps = recording.halting_step(rule)
    for step in steps.unique().tolist():
        (rows,) = torch.where(steps == step)
        yield rows, recording.answer(step, rows)[0], step if recording.has_steps else None


def _check_rule(model: nn.Module, rule: halting.HaltRule) -> None:
    if not (wanted := halting._wanted_by(rule)) and not isinstance(model, Ponder):
        raise ValueError("a rule of λ alone needs a Ponder model; try halting.confident()")
    if unknown := set(wanted) - set(_recorder.SEEN):
        raise ValueError(
            f"a rule may ask for state, previous and probabilities, not {min(unknown)}"
        )


def batches(model: nn.Module, problems: Sequence[Example]) -> Iterator[tuple[list[int], Tensor]]:
    """Batches of one length and step count each, so that nothing is spent on padding."""
    config = config_of(model)
    vocabulary, steps = config.vocabulary, partial(positions.of(config).steps, config)
    texts = {i: text for i, p in enumerate(problems) if (text := handed.input_of(p, vocabulary))}
    shapes = {i: (len(text), steps(problems[i])) for i, text in texts.items()}
    for (length, _), group in groupby(sorted(texts, key=shapes.__getitem__), shapes.__getitem__):
        rows, size = list(group), max(1, BATCH_CHARACTERS // length)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            yield chunk, tokens.encode([texts[i] for i in chunk], vocabulary).to(device_of(model))


def _table(problems: Sequence[Example], predictions: list[Any], vocabulary: str) -> pd.DataFrame:
    answers, dtype = [p.answer for p in problems], handed.spelling(vocabulary).dtype
    correct = [None if b is None else a == b for a, b in zip(predictions, answers, strict=True)]
    return pd.DataFrame(
        {
            "problem": [str(problem) for problem in problems],
            "prediction": pd.array(predictions, dtype=dtype),
            "answer": pd.array(answers, dtype=dtype.lower()),
            "correct": pd.array(correct, dtype="boolean" if None in correct else "bool"),
        }
    )


def step_count(model: nn.Module, max_steps: int | None, problems: Sequence[Example] = ()) -> int:
    """The steps that `model` may take, which by default are enough for all of `problems`."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"expected a model, such as load('ponder'), not {type(model).__name__}")
    if max_steps is None:
        config = config_of(model)
        return max((positions.of(config).steps(config, p) for p in problems), default=config.steps)
    if not isinstance(model, Transformer):
        raise ValueError("max_steps needs a paperlib model, or a subclass of one")
    check("max_steps", max_steps, 1, MAX_STEPS if model.shares_weights else model.config.steps)
    return int(max_steps)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    threads = devices.one_thread() if config_of(model).width <= SMALL_WIDTH else nullcontext()
    try:
        with torch.no_grad(), devices.attention_kernels(), threads:
            model.eval()
            yield
    finally:
        model.train(was_training)
