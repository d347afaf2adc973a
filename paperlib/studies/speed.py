"""The benchmark: paperlib beside the stock baseline, in one run and on one thread each."""

from __future__ import annotations

import platform
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from paperlib import data, evaluation, tasks
from paperlib._plumbing import devices, files
from paperlib.batches import POOL, Examples, batch_order
from paperlib.config import (
    FIGURES,
    LAPTOP,
    PAPER,
    SMOKE,
    TABLE1,
    ModelConfig,
    Preset,
    Recipe,
    RunConfig,
)
from paperlib.models import build_model
from paperlib.problems import Problem
from paperlib.studies import baseline, harder, timing
from paperlib.training import History, Trainer, train
from paperlib.workspace import executors, runs, scheduling, trained
from paperlib.workspace._lab import Lab

GOAL = 0.99  # validation accuracy
PATIENCE = 6  # the baseline gets this many times our seconds
RATES = (3e-4, 1e-3, 3e-3, 1e-2)
TABLES = ("cases", "seeds", "rates", "flops", "scaling", "machine", "profile", "slowdowns")

Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    preset: Preset = LAPTOP
    seeds: Sequence[int] = range(110, 120)  # used for nothing else
    search_steps: int = 250
    steps: int = 256
    rounds: int = 3
    sizes: Sequence[int] = (10_000, 30_000, 100_000)


SMOKE_PLAN = Plan(SMOKE, range(110, 111), search_steps=2, steps=2, rounds=1, sizes=(50, 100))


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


def caption(lab: Lab, n_seeds: int) -> str:
    """Every preset but `smoke` measures the `laptop` recipe."""
    return f"laptop preset, {n_seeds} seeds" if lab.preset.learns else lab.caption


def readable(cases: pd.DataFrame) -> pd.DataFrame:
    bound = cases.lower_bound.eq(True).map({True: "more than ", False: ""})
    return pd.DataFrame(
        {
            "Case": cases.case,
            "Device": cases.device,
            "Baseline": cases.baseline_s.map("{:.3g} s".format),
            "Ours": cases.ours_s.map("{:.3g} s".format),
            "Ratio": bound + cases.ratio.map("{:.2f}×".format),
        }
    )


def measure(plan: Plan, device: str, workers: int | None) -> dict[str, list[Row]]:
    """Nothing is reused from earlier runs, and nothing else should be running."""
    threads = torch.get_num_threads()
    workers = workers or devices.cores()
    seeds = seeds_to_goal(plan, plan.seeds[:workers], workers)
    with executors.local(1) as process:  # it takes one worker's place, so both sides have company
        race = process.submit(
            time_to_accuracy, plan, max(seeds, key=lambda s: s["validation"] >= GOAL)
        )
        if workers == 1:
            race.result()
        seeds += seeds_to_goal(plan, plan.seeds[workers:], max(1, workers - 1))
        arrival, rates = race.result()
    runs.prepare_process()
    try:
        step, flops = train_step(plan, torch.device("cpu"))
        cases = [arrival, step, inference(plan)]
        ponder = plan.preset.run("ponder", FIGURES)
        modular = harder.MODULAR.config(plan.preset, 0)
        profile = timing.profile(ponder, plan.steps)
        slowdowns = [timing.stock_attention(run, plan.steps // 2) for run in (ponder, modular)]
        if (gpu := devices.resolve(device)).type == "cuda":
            cases.append(gpu_train_step(gpu))
    finally:
        torch.set_num_threads(threads)
    problems = _problems(min(200, plan.sizes[0]))
    slowdowns += [
        timing.busy_machine(problems, plan.rounds),
        timing.long_trace(problems, plan.rounds),
    ]
    scaling = []
    for size in plan.sizes:
        with executors.local(1) as fresh_process:
            scaling += fresh_process.submit(cost_of, size).result()
    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": devices.cores(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
    measured = cases, seeds, rates, [flops], scaling, [machine], profile, slowdowns
    return dict(zip(TABLES, measured, strict=True))


def seeds_to_goal(plan: Plan, seeds: Sequence[int], workers: int) -> list[Row]:
    """Loop on 1K/15K/0 from nothing. Seconds cover both phases and their validation."""
    configs = [plan.preset.run("loop", TABLE1[3], seed) for seed in seeds]
    parents = [plan.preset.run("loop", None, seed) for seed in seeds]
    with tempfile.TemporaryDirectory() as folder:
        done = scheduling.obtain(parents + configs, Path(folder), "cpu", workers)
    return [
        {
            "seed": run.config.seed,
            "seconds": parent.record["seconds"] + run.record["seconds"],
            "pretraining_steps": parent.record["steps"],
            "steps": run.record["steps"],
            "held": run.record["held"],
            "stopped": run.record["stopped"],
            "validation": run.record["accuracy"]["validation"],
            "run": run.folder.name,
        }
        for parent, run in zip(done[: len(parents)], done[len(parents) :], strict=True)
    ]


def time_to_accuracy(plan: Plan, ours: Row) -> tuple[Row, list[Row]]:
    """The baseline on the seed of `ours`. Its rate search is not counted."""
    runs.prepare_process()
    config = plan.preset.run("loop", TABLE1[3], ours["seed"])
    assert config.parent
    model, budget = _stock(config.model), PATIENCE * ours["seconds"]
    rates: list[Row] = []

    def phase(name: str, config: RunConfig, seconds: float) -> History:
        for rate in RATES:
            recipe = replace(_plain(config.recipe, rate), min_decay=0, decay_share=0)
            trial = _train_stock(
                deepcopy(model), config, replace(recipe, max_steps=plan.search_steps)
            )
            rates.append({"phase": name, "rate": rate, "loss": trial.curve.loss.iloc[-1]})
        rate = min(rates[-len(RATES) :], key=lambda row: row["loss"])["rate"]
        return _train_stock(model, config, _plain(config.recipe, rate), seconds)

    first = phase("pretraining", config.parent, budget / 2)
    second = phase("fine-tuning", config, budget - first.seconds)
    accuracy = evaluation.predict(
        model, tasks.build(config.data, config.seed).validation
    ).correct.mean()
    return _case("time_to_accuracy", "cpu", first.seconds + second.seconds, ours["seconds"]) | {
        "baseline_accuracy": accuracy,
        "ours_accuracy": ours["validation"],
        "lower_bound": accuracy < GOAL <= ours["validation"],
        "baseline_pretraining_accuracy": first.accuracy,
    }, rates


def _plain(recipe: Recipe, rate: float) -> Recipe:
    """Adam on uniformly drawn, padded batches. It keeps our stopping rule but has no cap."""
    plain = replace(recipe, optimiser="adam", rate=rate, max_steps=10**9)
    return replace(plain, by_length=False, easy_steps=0, repeats=1)


def _stock(config: ModelConfig) -> baseline.Stock:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return baseline.Stock(config)


def _train_stock(
    model: baseline.Stock, config: RunConfig, recipe: Recipe, seconds: float = float("inf")
) -> History:
    seen = []

    def watch(history: History) -> None:
        seen.append(history)
        if history.seconds >= seconds:
            raise TimeoutError

    with suppress(TimeoutError):
        dataset = tasks.build(config.data, config.seed)
        train(model, dataset, recipe, seed=config.seed, device="cpu", progress=watch)
    return seen[-1]


def train_step(plan: Plan, device: torch.device) -> tuple[Row, Row]:
    """One Ponder update on 1K/15K/15K, each side batching in its own way; and our FLOP/s."""
    config = plan.preset.run("ponder", FIGURES)
    recipe = replace(config.recipe, easy_steps=0, repeats=1)
    examples = Examples(tasks.build(config.data, 0).train, config.model, device)
    trainer = Trainer(build_model(config.model).to(device), recipe)
    stock = _stock(config.model).to(device)
    adam = torch.optim.Adam(stock.parameters(), 1e-4)

    our_rows, their_rows = (batch_order(examples, r, 0) for r in (recipe, _plain(recipe, 0)))

    def ours() -> None:
        trainer.step(*examples.take(next(our_rows)))

    def theirs() -> None:
        baseline.train_step(stock, adam, *examples.take(next(their_rows)), recipe)

    theirs_s, ours_s = timing.race([theirs, ours], plan.steps, device)
    counted = min(plan.steps, POOL)
    with FlopCounterMode(display=False) as counter:
        for rows in islice(batch_order(examples, recipe, 0), counted):
            trainer.step(*examples.take(rows))
    matrix = torch.randn(1024, 1024, device=device)
    (matmul_s,) = timing.race([lambda: matrix @ matrix], counted, device)
    achieved, peak = counter.get_total_flops() / counted / ours_s, 2 * 1024**3 / matmul_s
    flops = {"step_gflops": achieved / 1e9, "matmul_gflops": peak / 1e9, "share": achieved / peak}
    return _case("train_step", "cpu", theirs_s, ours_s), flops


def gpu_train_step(device: torch.device) -> Row:
    row, _ = train_step(Plan(PAPER, steps=64), device)
    return row | {"case": "gpu_train_step", "device": torch.cuda.get_device_name(device)}


def inference(plan: Plan) -> Row:
    """The shipped Ponder on problems in the proportions of its training data."""
    model, problems = trained.load("ponder"), _problems(plan.sizes[0])
    solved, stock = trained.solve(model, problems), _stock(model.config)
    steps = solved.steps.tolist()
    sides = [
        lambda: baseline.answer(stock, problems, steps),
        lambda: trained.solve(model, problems),
    ]
    times = timing.race(sides, plan.rounds, torch.device("cpu"), warm_up=False)
    return _case("inference", "cpu", *times) | {"ours_accuracy": solved.correct.mean()}


def _problems(size: int) -> list[Problem]:
    counts = [size * share // sum(FIGURES) for share in FIGURES]
    counts[-1] += size - sum(counts)
    dataset = data.make_dataset(counts, seed=110)
    problems = [*dataset.train, *dataset.validation, *dataset.test]
    return random.Random(0).sample(problems, size)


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


def _case(case: str, device: str, baseline_s: float, ours_s: float) -> Row:
    times = {"baseline_s": baseline_s, "ours_s": ours_s, "ratio": baseline_s / ours_s}
    return {"case": case, "device": device, **times}


if __name__ == "__main__":
    print(pd.DataFrame([gpu_train_step(devices.resolve("cuda"))]).to_string(index=False))
