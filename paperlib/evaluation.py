"""Answers, with real early exit. Every function returns rows in the order it was given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from paperlib import decoding, halting, positions, tokens
from paperlib._plumbing import devices
from paperlib.config import TEXT_MARKS, check
from paperlib.decoding import decoder_of, greedy
from paperlib.models import Input, Ponder, Transformer, as_steps, config_of, device_of
from paperlib.problems import Example

BATCH_CHARACTERS = 6000  # keeps a batch's states in the CPU's cache
SMALL_WIDTH = 128  # up to here, more threads gain little, and lose much on a busy machine
MAX_STEPS = 1000

Halted = Iterator[tuple[Tensor, Tensor, int | None]]  # rows of a batch, their answers, their step
Answerer = Callable[[int, Tensor], tuple[Tensor, Tensor]]  # a step and rows -> what `greedy` gives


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
        halts, answer = all_steps(model, source, step_count(model, None, [problems[rows[0]]]))
        if halts is not None:
            p = chances(model, halts.float().cpu())
            expected[rows] = (p * torch.arange(1, p.shape[1] + 1)).sum(dim=1)
        return _afterwards(source, halts, answer, halting.default_rule(config.halting))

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
            halts, written = _every_answer(model, source, n_steps)
            logits[rows] = halts.float().cpu()
            for row, each in zip(rows, written, strict=True):
                predictions[row * n_steps : (row + 1) * n_steps] = tokens.decode(each, vocabulary)
    lambdas = logits.sigmoid().index_fill(1, torch.tensor(n_steps - 1), 1.0)
    table = _table([p for p in problems for _ in range(n_steps)], predictions, vocabulary)
    table.insert(1, "step", list(range(1, n_steps + 1)) * len(problems))
    table.insert(2, "lambda", lambdas.flatten().double().numpy())
    table.insert(3, "p", chances(model, logits).flatten().double().numpy())
    return table


def _every_answer(model: nn.Module, source: Tensor, n_steps: int) -> tuple[Tensor, Tensor]:
    """The halting logits, (batch, N), and each step's answer, (batch, N, answer length)."""
    if isinstance(model, Ponder) and decoding.shares_passes(model):
        states, padding, logits = _encoded(model, source, n_steps)
        return logits, decoding.at_every_step(model, states, padding)
    halts, answer = all_steps(model, source, n_steps)
    if halts is None or halts.shape[1] != n_steps:
        raise ValueError("trace needs a paperlib model, or one that halts within its steps")
    rows = torch.arange(len(source), device=source.device)
    return halts, torch.stack([answer(n + 1, rows)[0] for n in range(n_steps)], dim=1)


def halting_logits(model: nn.Module, problems: Sequence[Example], n_steps: int) -> Tensor:
    """The logits of λ_1 … λ_N, without halting; -inf if the model has none.  -> (problems, N)"""
    found: dict[int, Tensor] = {}
    if isinstance(model, Ponder) or not isinstance(model, Transformer):
        with evaluating(model):
            for rows, source in batches(model, problems):
                if (halts := all_steps(model, source, n_steps)[0]) is not None:
                    found.update(zip(rows, halts.float().cpu(), strict=True))
    absent = next(iter(found.values())) * torch.nan if found else torch.full([n_steps], -torch.inf)
    return torch.stack([absent, *(found.get(i, absent) for i in range(len(problems)))])[1:]


def chances(model: nn.Module, logits: Tensor) -> Tensor:
    """p_n or, under ACT, the steps' weights."""
    is_act = config_of(model).halting == "act"
    return halting.act_weights(logits) if is_act else halting.halting_distribution(logits)


def _answers(
    model: nn.Module, source: Tensor, halt: halting.HaltRule | None, n_steps: int
) -> Halted:
    """Rows leave the batch as they halt, unless only the model's `forward` is known."""
    rule = halt or halting.default_rule(config_of(model).halting)
    if not _runs_step_by_step(model):
        yield from _afterwards(source, *all_steps(model, source, n_steps), rule)
        return
    assert isinstance(model, Transformer)
    rows, x = torch.arange(len(source), device=source.device), model.embed(source)
    states, lambdas = [x.embedded], torch.empty(len(source), 0, device=source.device)
    for n in range(1, n_steps + 1):
        states.append(model.step(n - 1, x, states[-1]))
        lambdas = torch.cat([lambdas, _halting_logit(model, states[-1]).sigmoid()[:, None]], dim=1)
        stop = torch.full_like(rows, n == n_steps, dtype=torch.bool)
        if n < n_steps and (halt or isinstance(model, Ponder)):
            stop = _ask(rule, lambdas, **_shown_to(rule, model, states, x.padding))
        if stop.any():
            decoder = decoder_of(model, [state[stop] for state in states[1:]], x.padding[stop])
            yield rows[stop], greedy(model, decoder, rows[stop])[0], n
            if (go := ~stop).sum() == 0:
                return
            rows, lambdas, states = rows[go], lambdas[go], [state[go] for state in states]
            x = Input(*(part[go] for part in x))


def _afterwards(
    source: Tensor, halts: Tensor | None, answer: Answerer, rule: halting.HaltRule
) -> Halted:
    """The same, once every row has taken every step."""
    rows = torch.arange(len(source), device=source.device)
    if halts is None:
        yield rows, answer(1, rows)[0], None
        return
    steps = halting.halting_step(halts, partial(_ask, rule))
    for step in steps.unique().tolist():
        yield rows[steps == step], answer(step, rows[steps == step])[0], step


def _runs_step_by_step(model: nn.Module) -> bool:
    """Whether `step` and `decode` alone give what `forward` does."""
    base, ways = Transformer, ["forward", "encode"]
    if isinstance(model, Ponder):
        base, ways = Ponder, [*ways, "decode", "decode_each"]
    return all(getattr(type(model), name, None) is getattr(base, name) for name in ways)


def _encoded(model: Transformer, source: Tensor, n: int) -> tuple[list[Tensor], Tensor, Tensor]:
    """h_1 … h_n, their padding, and their halting logits."""
    states = model.encode(x := model.embed(source), n)
    return states, x.padding, torch.stack([_halting_logit(model, h) for h in states], dim=1)


def all_steps(model: nn.Module, source: Tensor, n_steps: int) -> tuple[Tensor | None, Answerer]:
    """The halting logits, (batch, N), and a way to get the answers at any step."""
    if isinstance(model, Transformer) and _runs_step_by_step(model):
        states, padding, logits = _encoded(model, source, n_steps)

        def from_states(n: int, rows: Tensor) -> tuple[Tensor, Tensor]:
            own = states[:n] if len(rows) == len(source) else [h[rows] for h in states[:n]]
            return greedy(model, decoder_of(model, own, padding[rows]), rows)

        return logits, from_states

    def forward(rows: Tensor | slice, prefix: Tensor, n: int) -> tuple[Tensor, Tensor | None]:
        return as_steps(model, _with_steps(model, n)(source[rows], prefix))

    if isinstance(model, Transformer) and not isinstance(model, Ponder):
        never = torch.full((len(source), n_steps), -torch.inf, device=source.device)
        return never, lambda n, rows: greedy(model, lambda y: forward(rows, y, n)[0][:, 0], rows)
    _, halts = forward(slice(None), torch.full_like(source[:, :1], tokens.CLS), n_steps)
    return halts, lambda n, rows: greedy(
        model, lambda y: forward(rows, y, n_steps)[0][:, n - 1], rows
    )


def _with_steps(model: Any, n: int) -> Callable[[Tensor, Tensor], Any]:
    """`model`, taking `n` steps, whether or not its `forward` has a parameter for that."""
    if n == config_of(model).steps:
        return model
    if len(inspect.signature(model.forward).parameters) > 2:
        return lambda source, prefix: model(source, prefix, n)
    same = copy(model)
    same.encode = lambda x, n_steps=None: model.encode(x, n)
    return same


def _halting_logit(model: Transformer, state: Tensor) -> Tensor:
    if isinstance(model, Ponder):
        return model.halting_logit(state).float()
    return torch.full([len(state)], -torch.inf, device=state.device)


def _wanted_by(rule: halting.HaltRule) -> list[str]:
    """The parameters of `rule`, after λ, that need a value."""
    others = list(inspect.signature(rule).parameters.values())[1:]
    return [p.name for p in others if p.default is p.empty and "*" not in str(p)]


def _shown_to(
    rule: halting.HaltRule, model: Transformer, states: Sequence[Tensor], padding: Tensor
) -> dict[str, Tensor]:
    """What `rule` asks for. States are 0 at padding, so that neighbours change nothing."""
    shown = {}
    for name in _wanted_by(rule):
        if name == "probabilities":
            decoder = decoder_of(model, states[1:], padding)
            shown[name] = decoding.probabilities(*greedy(model, decoder, padding))
        else:
            shown[name] = states[-1 if name == "state" else -2] * (padding[:, 0].mT == 0)
    return shown


def _ask(rule: halting.HaltRule, lambdas: Tensor, **shown: Tensor) -> Tensor:
    stop = rule(lambdas, **shown)
    stop = torch.as_tensor(0 if stop is None or callable(stop) else stop, device=lambdas.device)
    if stop.dtype != torch.bool or stop.shape not in ((len(lambdas),), ()):
        raise ValueError("a halting rule must return one bool for each row of its argument")
    return stop.expand(len(lambdas))


def _check_rule(model: nn.Module, rule: halting.HaltRule) -> None:
    if not callable(rule):
        raise ValueError("halt must be a function of λ_1 … λ_n, such as halting.cumulative(0.5)")
    if rule is getattr(halting, name := getattr(rule, "__name__", ""), None):
        raise ValueError(f"halting.{name} makes a rule, so call it: halt=halting.{name}(...)")
    if not (wanted := _wanted_by(rule)):
        if not isinstance(model, Ponder):
            raise ValueError("a rule of λ alone needs a Ponder model; try halting.confident()")
    elif unknown := set(wanted) - {"state", "previous", "probabilities"}:
        raise ValueError(
            f"a rule may ask for state, previous and probabilities, not {min(unknown)}"
        )
    elif not _runs_step_by_step(model):
        raise ValueError(
            "this rule needs a paperlib model, or a subclass that keeps its forward and encode"
        )


def batches(model: nn.Module, problems: Sequence[Example]) -> Iterator[tuple[list[int], Tensor]]:
    """Batches of one length and step count each, so that nothing is spent on padding."""
    config = config_of(model)
    vocabulary, steps = config.vocabulary, partial(positions.of(config).steps, config)
    texts = {i: text for i, p in enumerate(problems) if (text := tokens.input_of(p, vocabulary))}
    shapes = {i: (len(text), steps(problems[i])) for i, text in texts.items()}
    for (length, _), group in groupby(sorted(texts, key=shapes.__getitem__), shapes.__getitem__):
        rows, size = list(group), max(1, BATCH_CHARACTERS // length)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            yield chunk, tokens.encode([texts[i] for i in chunk], vocabulary).to(device_of(model))


def _table(problems: Sequence[Example], predictions: list[Any], vocabulary: str) -> pd.DataFrame:
    answers, is_text = [p.answer for p in problems], vocabulary.startswith(TEXT_MARKS)
    correct = [None if b is None else a == b for a, b in zip(predictions, answers, strict=True)]
    return pd.DataFrame(
        {
            "problem": [str(problem) for problem in problems],
            "prediction": pd.array(predictions, dtype="string" if is_text else "Int64"),
            "answer": pd.array(answers, dtype="string" if is_text else "int64"),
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
