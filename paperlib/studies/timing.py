"""Where paperlib's own time goes, and what slows it down. `speed` runs these."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from paperlib import tasks
from paperlib.batches import Examples, batch_order
from paperlib.config import RunConfig
from paperlib.models import Transformer, build_model
from paperlib.problems import Problem
from paperlib.training import Trainer
from paperlib.workspace import store, trained

CPU = torch.device("cpu")
# Kinds of operation, by words in the profiler's names. The first that fits counts.
KINDS = {
    "attention, and Muon's products": ("bmm", "attention", "softmax"),
    "linear layers' products": ("aten::mm", "aten::addmm"),
    "layer norm": ("layer_norm",),
    "copying and zeroing": ("aten::copy_", "aten::cat", "aten::fill_"),
    "small operations, and dispatch": ("",),
}


def race(
    sides: Sequence[Callable[[], object]],
    rounds: int,
    device: torch.device = CPU,
    warm_up: bool = True,
) -> list[float]:
    """Each side's mean seconds, the sides taking turns."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds + warm_up):
        for side, record in zip(sides, times, strict=True):
            start = time.perf_counter()
            side()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            record.append(time.perf_counter() - start)
    return [statistics.mean(record[warm_up:]) for record in times]


def _updates(model: Transformer, config: RunConfig) -> Callable[[], None]:
    recipe = replace(config.recipe, easy_steps=0, repeats=1)
    examples = Examples(tasks.build(config.data, 0).train, config.model, CPU)
    trainer, rows = Trainer(model, recipe), batch_order(examples, recipe, 0)
    return lambda: trainer.step(*examples.take(next(rows)))


def profile(config: RunConfig, updates: int) -> list[dict[str, Any]]:
    """The share of an update's time, and the calls in it, for each kind of operation."""
    update, updates = _updates(build_model(config.model), config), min(updates, 32)
    update()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        for _ in range(updates):
            update()
    spent, calls = Counter[str](), Counter[str]()
    for event in profiler.key_averages():
        kind = next(k for k, words in KINDS.items() if any(word in event.key for word in words))
        spent[kind] += event.self_cpu_time_total
        calls[kind] += event.count
    return [
        {"operations": kind, "share": own / spent.total(), "calls": calls[kind] // updates}
        for kind, own in spent.most_common()
    ]


def stock_attention(config: RunConfig, updates: int) -> dict[str, Any]:
    """Is the second path in `Layer.attend` worth having?"""

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return (
            F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2).flatten(0, 1)
        )

    ours, other = build_model(config.model), build_model(config.model)
    for layer in (*other.encoder, *other.decoder):
        setattr(layer, "attend", attend)  # noqa: B010
    case = f"an update of {store.model_name(config)}, with PyTorch's attention only"
    return _slowdown(case, *race([_updates(ours, config), _updates(other, config)], updates))


def busy_machine(problems: Sequence[Problem], rounds: int) -> dict[str, Any]:
    solve = partial(trained.solve, trained.load("ponder"), problems)
    (idle,) = race([solve], 3 * rounds)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            (busy,) = race([solve], 3 * rounds)
        finally:
            spinner.kill()
    return _slowdown(f"solving {len(problems)} problems, with one core kept busy", idle, busy)


def long_trace(problems: Sequence[Problem], rounds: int) -> dict[str, Any]:
    trace = partial(trained.trace, trained.load("ponder"), problems[:20])
    times = race([partial(trace, max_steps=n) for n in (10, 100)], rounds)
    return _slowdown("tracing 20 problems for 100 steps, not 10", *times)


def _slowdown(case: str, usual_s: float, changed_s: float) -> dict[str, Any]:
    return {"case": case, "usual_s": usual_s, "changed_s": changed_s, "ratio": changed_s / usual_s}
