"""The benchmark's diagnostics: FLOP/s, the profile, slowdowns and scaling."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pandas as pd
import psutil
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from paperlib._plumbing import files
from paperlib.architectures._building import build_model
from paperlib.batches import POOL
from paperlib.config import FIGURES, RunConfig
from paperlib.problems import Problem
from paperlib.studies import _speed
from paperlib.studies._speed import CPU, SMOKE_PLAN, Plan, Row, _problems, _updates, race
from paperlib.workspace import _cells, executors, runs, store, trained
from paperlib.workspace._lab import Lab

TABLES = ("cases", "seeds", "rates", "flops", "scaling", "machine", "profile", "slowdowns")
# Kinds of operation, by words in the profiler's names. The first that fits counts.
KINDS = {
    "attention, and Muon's products": ("bmm", "attention", "softmax"),
    "linear layers' products": ("aten::mm", "aten::addmm"),
    "layer norm": ("layer_norm",),
    "copying and zeroing": ("aten::copy_", "aten::cat", "aten::fill_"),
    "small operations, and dispatch": ("",),
}


def profile(config: RunConfig, updates: int) -> list[Row]:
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


def stock_attention(config: RunConfig, updates: int) -> Row:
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


def busy_machine(problems: Sequence[Problem], rounds: int) -> Row:
    """The busy process is a worker, which ends with this one, even if this one is killed."""
    solve = partial(trained.solve, trained.load("ponder"), problems)
    with executors.local(1) as other:
        other.submit(int).result()  # it has started, and is idle
        (idle,) = race([solve], 3 * rounds)
        other.submit(exec, "while True: pass", {})
        (busy,) = race([solve], 3 * rounds)
    return _slowdown(f"solving {len(problems)} problems, with one core kept busy", idle, busy)


def long_trace(problems: Sequence[Problem], rounds: int) -> Row:
    trace = partial(trained.trace, trained.load("ponder"), problems[:20])
    times = race([partial(trace, max_steps=n) for n in (10, 100)], rounds)
    return _slowdown("tracing 20 problems for 100 steps, not 10", *times)


def cost_of(size: int) -> list[Row]:
    """Seconds and peak added memory to generate `size` problems, and then to solve them."""
    torch.set_num_threads(1)
    model, process, rows = trained.load("ponder"), psutil.Process(), []
    trained.solve(model, _problems(300))
    problems: list[Problem] = []
    tasks: dict[str, Callable[[], object]] = {
        "generate": lambda: problems.extend(_problems(size)),
        "solve": lambda: trained.solve(model, problems),
    }
    for task, function in tasks.items():
        before = peak = process.memory_info().rss
        start = time.perf_counter()
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(function)
            while wait([future], 0.02).not_done:
                peak = max(peak, process.memory_info().rss)
        future.result()
        seconds, megabytes = time.perf_counter() - start, (peak - before) / 1e6
        rows.append({"task": task, "problems": size, "seconds": seconds, "megabytes": megabytes})
    return rows


def _slowdown(case: str, usual_s: float, changed_s: float) -> Row:
    return {"case": case, "usual_s": usual_s, "changed_s": changed_s, "ratio": changed_s / usual_s}


def tables(lab: Lab) -> dict[str, pd.DataFrame]:
    """The published measurements or, under any other preset, new ones."""
    folder = lab.results / "studies" / "speed"
    if lab.trains:
        measured = measure(Plan() if lab.preset.learns else SMOKE_PLAN, lab.device, lab.workers)
        for name, rows in measured.items():
            files.write(folder / f"{name}.csv", files.as_csv(pd.DataFrame(rows)))
    found = {}
    for name in TABLES:
        with files.reading(path := folder / f"{name}.csv"):
            found[name] = pd.read_csv(path)
    return found


def measure(plan: Plan, device: str, workers: int | None) -> dict[str, list[Row]]:
    """Nothing is reused from earlier runs, and nothing else should be running."""
    found = _speed.measure(plan, device, workers)
    (step,) = (row for row in found["cases"] if row["case"] == "train_step")
    with executors.local(1) as process:
        found |= process.submit(_on_one_core, plan, step["ours_s"]).result()
    problems = _problems(min(200, plan.sizes[0]))
    found["slowdowns"] += [busy_machine(problems, plan.rounds), long_trace(problems, plan.rounds)]
    with executors.local(1, reuse=False) as fresh:
        scaling = [row for size in plan.sizes for row in fresh.submit(cost_of, size).result()]
    return {name: (found | {"scaling": scaling})[name] for name in TABLES}


def _on_one_core(plan: Plan, ours_s: float) -> dict[str, list[Row]]:
    runs.prepare_process()
    ponder = plan.preset.run("ponder", FIGURES)
    modular = _cells.MODULAR["ponder"].config(plan.preset, 0)
    return {
        "flops": [_flops(plan, CPU, ours_s)],
        "slowdowns": [stock_attention(run, plan.steps // 2) for run in (ponder, modular)],
        "profile": profile(ponder, plan.steps),
    }


def train_step(plan: Plan, device: torch.device) -> tuple[Row, Row]:
    """One Ponder update on 1K/15K/15K, each side batching in its own way; and our FLOP/s."""
    row = _speed.update_time(plan, device)
    return row, _flops(plan, device, row["ours_s"])


def _flops(plan: Plan, device: torch.device, ours_s: float) -> Row:
    config = plan.preset.run("ponder", FIGURES)
    update, counted = _updates(build_model(config.model).to(device), config), min(plan.steps, POOL)
    with FlopCounterMode(display=False) as counter:
        for _ in range(counted):
            update()
    matrix = torch.randn(1024, 1024, device=device)
    (matmul_s,) = race([lambda: matrix @ matrix], counted, device)
    achieved, peak = counter.get_total_flops() / counted / ours_s, 2 * 1024**3 / matmul_s
    return {"step_gflops": achieved / 1e9, "matmul_gflops": peak / 1e9, "share": achieved / peak}
