"""What a user's class does on a few examples. A stored model counts only if it still does that.

Reading code misses edits to data, files and the environment. So a run also stores a *check*: the
examples, and the outputs and loss on them of a new instance (`start`) and the trained one (`end`).
"""

from __future__ import annotations

import json
import platform
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paperlib import evaluation, tasks
from paperlib._plumbing import chance, devices, files
from paperlib.architectures._building import build_model
from paperlib.batches import Examples
from paperlib.config import DataConfig, ModelConfig, Recipe, RunConfig
from paperlib.models import as_steps, device_of
from paperlib.problems import Example, Text
from paperlib.tasks._own import OWN
from paperlib.tasks._parser import parse
from paperlib.tasks._vocabularies import TEXT_MARKS
from paperlib.tokens import prefix_of
from paperlib.workspace import store
from paperlib.workspace._classes import Outline, copied
from paperlib.workspace._train import loss_of

Check = dict[str, Any]
Batch = list[list[list[int]]]  # the tokens of the inputs, and those of the answers
Numbers = dict[str, list[float]]  # by what they measure

EXAMPLES = 8
TOLERANCE = 2e-4  # for single precision on any CPU
COARSE_TOLERANCE = 5e-2  # for a GPU, or half precision


def _batch_of(examples: Sequence[Example], config: ModelConfig) -> Batch:
    tensors = Examples(examples, config, torch.device("cpu"))
    return [tensors.source.tolist(), tensors.answers.tolist()]


def made_up(config: ModelConfig) -> Batch:
    """Examples for a model whose data is not at hand; none if it can read none of them."""
    examples: list[Example] = [parse(f"a={n}, b=a+1, b=?") for n in (1, 3, 5)]
    if config.vocabulary.startswith(TEXT_MARKS):
        characters, rng = config.vocabulary[len(TEXT_MARKS) :], random.Random(0)
        examples = [Text("".join(rng.choices(characters, k=n)), characters[0]) for n in (2, 4, 6)]
    elif "," not in config.vocabulary:
        examples = [parse(text) for text in ("1+2=", "12*34=", "567+89=")]
    with suppress(ValueError):
        return _batch_of(examples, config)
    return [[], []]


@cache
def _examples(data: DataConfig) -> list[Example]:
    """From the shortest to the longest."""
    dataset = tasks.build(data, 0)
    pool = sorted([*dataset.train, *dataset.test], key=lambda example: len(str(example)))
    return [pool[i * (len(pool) - 1) // (EXAMPLES - 1)] for i in range(EXAMPLES)]


def _measured(model: nn.Module, batch: Batch, recipe: Recipe | None, seed: int = 0) -> Numbers:
    """In the model's present mode. What fails is left out: training reports it in its own place."""
    found, device = {}, device_of(model)
    source, answers = (torch.tensor(tokens, device=device) for tokens in batch)
    loops = recipe.loops[:1] if recipe and model.training else ()
    with suppress(Exception), chance.seeded(seed, device), devices.one_thread():
        logits, halts = as_steps(model, model(source, prefix_of(answers), *loops))
        found["outputs"] = _projected(logits.float().log_softmax(dim=-1))
        if halts is not None:
            found["halting"] = _projected(halts)
        if recipe:
            found["loss"] = loss = loss_of(model)(logits, halts, answers, recipe).flatten()
            if model.training:
                loss.mean().backward()
                flat = torch.cat(
                    [p.grad.flatten() for p in model.parameters() if p.grad is not None]
                )
                found["gradients"] = torch.stack([part.norm() for part in flat.chunk(EXAMPLES)])
    return {name: x.detach().float().nan_to_num().tolist() for name, x in found.items()}


def _projected(logits: Tensor) -> Tensor:
    """One number for each example, to which all of its logits contribute."""
    flat = logits.detach().cpu().double().clamp(-30, 30).flatten(1)
    return flat @ torch.arange(flat.shape[1]).double().cos() / flat.shape[1] ** 0.5


def _evaluated(model: nn.Module, batch: Batch, recipe: Recipe | None, seed: int = 0) -> Numbers:
    with evaluation.evaluating(model):
        return _measured(model, batch, recipe, seed)


def _start(config: RunConfig, cls: type, batch: Batch) -> Numbers:
    """Always on the CPU. Noise on the weights shows what lies behind a gate that starts at 0."""
    model, twin = (build_model(config.model, config.seed, copied(cls)) for _ in "12")
    kept = {name: [x] for name, x in _numbers(model).items() & _numbers(twin).items()}
    with chance.seeded(0):
        for parameter in model.parameters():
            if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point():
                parameter.data.add_(torch.randn_like(parameter), alpha=0.05)
    found = _evaluated(model, batch, config.recipe) | dict(sorted(kept.items()))
    with torch.enable_grad():
        training = _measured(model.train(), batch, config.recipe)
    return found | {f"{name} in training": numbers for name, numbers in training.items()}


def _numbers(model: nn.Module) -> dict[str, float]:
    """Its attributes that are numbers, which may matter only later in training."""
    return {
        f"attribute {f'{path}.{name}'.lstrip('.')}": float(x)
        for path, module in model.named_modules()
        for name, x in vars(module).items()
        if isinstance(x, int | float) and name[0] != "_" and name != "training" and abs(x) < 1e300
    }


def at_start(config: RunConfig) -> Check:
    cls, batch = OWN[config.model.cls], _batch_of(_examples(config.data), config.model)
    where = {"code": Outline(cls).digest, "machine": platform.machine()}
    return where | {"batch": batch, "start": _start(config, cls, batch)}


def at_end(model: nn.Module, batch: Batch, recipe: Recipe | None = None) -> Check:
    end, weight = _evaluated(model, batch, recipe), next(model.parameters())
    if not weight.is_cpu:  # whose random numbers are not a CPU's
        other = _evaluated(model, batch, recipe, seed=1)
        end = {name: x for name, x in end.items() if _close(x, other.get(name), TOLERANCE)}
    is_fine = weight.is_cpu and weight.element_size() >= 4
    return {"batch": batch, "end": end, "tolerance": TOLERANCE if is_fine else COARSE_TOLERANCE}


def _close(a: list[float], b: list[float] | None, tolerance: float) -> bool:
    if b is None or len(a) != len(b):
        return False
    return bool(np.abs(np.subtract(a, b)).max() <= tolerance * np.abs([*a, 1]).max())


def _differing(stored: Numbers, measure: Callable[[], Numbers], tolerance: float) -> str | None:
    """The first thing that `measure` gives otherwise. What no seed fixes cannot count."""
    first = measure()
    names = [name for name, x in stored.items() if not _close(x, first.get(name), tolerance)]
    for _ in range(8):
        again = measure() if names else {}
        names = [n for n in names if n not in first or _close(first[n], again.get(n), tolerance)]
    return next(iter(names), None)


def changed_start(check: Check, config: RunConfig, cls: type) -> str | None:
    """What a new instance gives otherwise, such as "loss", or None."""
    same_dropout = check["machine"] == platform.machine()  # ARM draws other masks than x86
    stored = {name: x for name, x in check["start"].items() if same_dropout or "train" not in name}
    return _differing(stored, partial(_start, config, cls, check["batch"]), TOLERANCE)


def changed_end(check: Check, build: Callable[[], nn.Module], recipe: Recipe | None) -> str | None:
    """The same for stored weights. A class that needs a GPU gives nothing, and passes."""

    def measure() -> Numbers:
        return _evaluated(build(), check["batch"], recipe) or check["end"]

    return _differing(check["end"], measure, check["tolerance"])


def changed_model(run: store.Run, cls: Any) -> str | None:
    """What `cls` gives otherwise with the run's weights. Older runs have only their predictions."""
    if check := run.record.get("check"):
        return changed_end(check, partial(run.model, cls), run.config.recipe)
    then, model = run.predictions.query("split == 'validation'").head(64), run.model(cls)
    slack = 1 if run.record.get("device") == "cpu" else 8  # a GPU scored them in bf16
    read: Callable[[str], Example] = Text if run.config.data.source else parse
    with suppress(RuntimeError, AssertionError):  # how PyTorch says that the class needs a GPU
        now = evaluation.score(model, list(map(read, then.problem))).set_axis(then.index)
        if (now.prediction.map(str) != then.prediction.map(str)).sum() > slack:
            return "outputs"
        if (now.expected_steps - then.expected_steps).abs().mean() > 0.002 * slack**2:
            return "halting"
    return None


def confirmed(config: RunConfig, checkpoint: Path | None) -> Check:
    """In a worker: the check that the run was asked for with, if the class here agrees with it."""
    check, cls = OWN.get(store.key(config)) or at_start(config), OWN[config.model.cls]
    if what := changed_start(check, config, cls):
        raise ValueError(
            f"{cls.__name__} has changed its {what} since the sweep began. If you edited something "
            "that it uses, restart Python; otherwise give the workers the same environment"
        )
    if checkpoint:  # an interrupted run may have been of the class as it was before
        note = checkpoint.with_name("check.json")
        if note.exists() and changed_start(json.loads(note.read_bytes()), config, cls):
            checkpoint.unlink(missing_ok=True)
        files.write(note, json.dumps(check))
    return check
