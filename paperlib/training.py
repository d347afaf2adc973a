"""One training loop, for every model and for both phases."""

from __future__ import annotations

import inspect
import math
import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from paperlib import halting
from paperlib._plumbing import console, devices
from paperlib._plumbing.files import reading, replacing
from paperlib.batches import Examples, batch_order
from paperlib.config import LAPTOP, ModelConfig, Recipe, check
from paperlib.data import Dataset
from paperlib.models import as_steps, config_of
from paperlib.optimisers import make_optimisers
from paperlib.tokens import PAD, prefix_of, spells

CHECKPOINT_SECONDS = 30
SAVING_SECONDS = 0.5  # a slower save lengthens that interval in proportion: under 2% of the time
CURVE_COLUMNS = [
    *("step", "seconds", "loss", "depth", "n_equations", "n", "accuracy", "steps"),
    "train_accuracy",
]


class Diverged(RuntimeError):
    """The loss is no longer a number."""


@dataclass
class History:
    """Where training stands. With the weights and the optimisers, it is all that resuming needs."""

    steps: int = 0  # updates
    seconds: float = 0.0
    stopped: str | None = None  # "target" or "cap": what ended the constant rate
    held: int | None = None  # the update at which it did
    end: int | None = None
    accuracy: float = 0.0  # the latest on validation, averaged over depths and equation counts
    worst: float = 0.0  # the lowest of those groups
    best_accuracy: float = -1.0
    loss_sum: float = 0.0  # since the latest validation
    rows: list[list[Any]] = field(default_factory=list, repr=False)
    columns: list[str] = field(default_factory=CURVE_COLUMNS.copy, repr=False)

    @property
    def curve(self) -> pd.DataFrame:
        """A row for each validation, depth and equation count."""
        return pd.DataFrame(self.rows, columns=self.columns)


def train(
    model: nn.Module,
    data: Dataset,
    recipe: Recipe = replace(LAPTOP.fine_tuning, beta=LAPTOP.betas[0]),  # noqa: B008
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    checkpoint: str | Path | None = None,
    progress: bool | Callable[[History], None] = True,
) -> History:
    """Train `model` in place on `data.train`, stopping by `data.validation`.

    `model(source, prefix)` returns logits, (batch, answer length, vocabulary). A model that halts
    returns a pair: such logits for each step, (batch, N, ...), and those of λ_n, (batch, N).
    If the recipe has `loops`, the model gets each batch's number of steps as a third argument.
    A method `training_loss`, with the arguments of `losses`, replaces that function.
    With a `checkpoint` file, an interrupted call goes on from it when it is made again.
    """
    if not isinstance(data, Dataset):
        raise ValueError("data must be a Dataset; Dataset.split(problems) makes one from a list")
    if not data.train or not data.validation:
        raise ValueError(f"training needs both training and validation problems, but got {data}")
    if not isinstance(recipe, Recipe):
        raise ValueError(
            f"recipe must be a Recipe like LAPTOP.fine_tuning, not {type(recipe).__name__}"
        )
    check("seed", seed, 0, 2**40)
    target = devices.resolve(device)
    if progress is True:
        print(f"Training on {devices.describe(target)}", file=console.stream())
    examples = Examples(data.train, config_of(model), target)
    validation = Examples(data.validation, config_of(model), target)
    trainer = Trainer(model.to(target), recipe, int(seed))
    if checkpoint:
        trainer.keep_in(Path(checkpoint), data)
    with (
        torch.random.fork_rng(devices=[target] if target.type == "cuda" else []),
        tqdm(
            initial=trainer.history.steps,
            unit="update",
            disable=progress is not True,
            file=console.stream(),
        ) as bar,
        console.resumable() if checkpoint else console.resumable("Interrupted."),
    ):

        def show(history: History) -> None:
            bar.total = history.end or recipe.max_steps
            bar.set_postfix(accuracy=f"{history.accuracy:.3f}", refresh=False)
            bar.update(history.steps - bar.n)

        trainer.fit(examples, validation, progress if callable(progress) else show)
    model.eval()
    if hasattr(model, "trained_on"):
        setattr(model, "trained_on", None)  # noqa: B010
    return trainer.history


class Trainer:
    """Holds the rate until validation reaches the target or the cap is hit, then lowers it to 0."""

    def __init__(self, model: nn.Module, recipe: Recipe, seed: int = 0) -> None:
        self.model, self.recipe, self.seed = model, recipe, seed
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimisers = make_optimisers(model, recipe)
        self.losses = loss_of(model)
        self.history = History()
        self.best: dict[str, Tensor] = {}
        self.loss_sum = torch.zeros((), device=self.parameters[0].device)
        self.checkpoint: Path | None = None

    def keep_in(self, checkpoint: Path, data: Dataset) -> None:
        """Save to `checkpoint` from now on, and go on from it if this same training left one."""
        self.checkpoint = checkpoint
        model = [type(self.model).__name__, asdict(config_of(self.model))]
        self.settings = [model, data.digest(), asdict(self.recipe), self.seed]
        if checkpoint.exists():
            self.restore(checkpoint)

    def fit(
        self, examples: Examples, validation: Examples, report: Callable[[History], None]
    ) -> None:
        recipe, history = self.recipe, self.history
        cap = recipe.max_steps
        if recipe.max_epochs:
            cap = min(cap, math.ceil(recipe.max_epochs * len(examples) / recipe.batch_size))
        batches = islice(batch_order(examples, recipe, self.seed), history.steps, None)
        history.columns = [*CURVE_COLUMNS[:3], *validation.groups, *CURVE_COLUMNS[5:]]
        if recipe.enough and not history.steps:
            scores = [accuracy for *_, accuracy, _ in score_groups(self.model, validation, None)]
            if min(scores) >= recipe.enough:
                history.stopped, history.held, history.end = "target", 0, 0
        start, due = time.perf_counter() - history.seconds, history.seconds + CHECKPOINT_SECONDS
        while history.steps != history.end:
            history.steps += 1
            self.step(*examples.take(next(batches)))
            history.seconds = time.perf_counter() - start
            if history.steps % recipe.validate_every == 0 or history.steps in (cap, history.end):
                self.validate(validation, examples)
                self.decide(cap)
                report(history)
            if self.checkpoint and history.seconds >= due:
                before = time.perf_counter()
                self.save(self.checkpoint)
                now = time.perf_counter()
                due = now - start + CHECKPOINT_SECONDS * max(1, (now - before) / SAVING_SECONDS)
        if self.best:
            self.model.load_state_dict(self.best)
        if self.checkpoint:
            self.save(self.checkpoint)

    def rate(self) -> float:
        steps, held, end = self.history.steps, self.history.held, self.history.end
        rise = min(1, steps / self.recipe.warmup) if self.recipe.warmup else 1
        fall = 1 if held is None or end is None else (end - steps + 1) / (end - held)
        return self.recipe.rate * rise * fall

    def step(self, source: Tensor, answers: Tensor) -> None:
        """One update. The loop itself never waits for the device."""
        # Dropout and the loop count depend on the step alone, so a resumed run draws the same.
        generators = torch.cuda.default_generators
        generator = generators[source.device.index] if source.is_cuda else torch.default_generator
        generator.manual_seed(seed := self.seed * 1_000_003 + self.history.steps)
        loops = [random.Random(seed).choice(self.recipe.loops)] if self.recipe.loops else []
        if not self.model.training:
            self.model.train()
        loss = self.losses(
            *outputs(self.model, source, answers, *loops), answers, self.recipe
        ).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip, foreach=True)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.rate()
            optimiser.step()
            optimiser.zero_grad()
        self.loss_sum += loss.detach()

    def validate(self, validation: Examples, examples: Examples | None = None) -> None:
        """Add to the curve. The last validation uses every problem, the others a fixed sample.

        A sample of the training `examples` is scored too, so that memorising shows.
        """
        history = self.history
        loss = self.loss_sum.item() / (history.steps - (history.rows[-1][0] if history.rows else 0))
        if not math.isfinite(loss):
            raise Diverged(
                f"the loss turned {loss} by update {history.steps}".replace("nan", "NaN")
            )
        self.loss_sum.zero_()
        limit = None if history.steps == history.end else self.recipe.validate_on
        now = [history.steps, round(history.seconds, 2), round(loss, 6)]
        groups = score_groups(self.model, validation, limit)
        sample = self.recipe.validate_on or max(n for *_, n, _, _ in groups)
        seen = score_groups(self.model, examples, sample) if examples else []
        fitted = {tuple(name): accuracy for *name, _, accuracy, _ in seen}
        history.rows += [[*now, *group, fitted.get(tuple(group[:-3]))] for group in groups]
        accuracies = [accuracy for *_, accuracy, _ in groups]
        history.accuracy, history.worst = float(np.mean(accuracies)), min(accuracies)
        if self.recipe.keep_best and history.accuracy > history.best_accuracy:
            history.best_accuracy = history.accuracy
            self.best = {name: x.clone() for name, x in self.model.state_dict().items()}

    def decide(self, cap: int) -> None:
        """The one stopping rule."""
        recipe, history = self.recipe, self.history
        reached = history.worst >= recipe.target and history.steps > recipe.easy_steps
        if history.end is None and (reached or history.steps >= cap):
            history.stopped, history.held = "target" if reached else "cap", history.steps
            decay = max(recipe.min_decay, round(recipe.decay_share * history.steps))
            history.end = history.steps + decay

    def save(self, path: Path) -> None:
        self.history.loss_sum = self.loss_sum.item()
        state = {
            "settings": self.settings,
            "history": asdict(self.history),
            "model": self.model.state_dict(),
            "best": self.best,
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
        }
        with replacing(path) as file:
            torch.save(state, file)

    def restore(self, path: Path) -> None:
        with reading(path):
            state = torch.load(path, map_location="cpu", weights_only=True)  # runs no code
            (name, model), digest, recipe, seed = state["settings"]
            model = model | {"kind": config_of(self.model).kind}  # the class decides it
            model, recipe = asdict(ModelConfig(**model)), asdict(Recipe(**recipe))  # newer fields
            if [[name, model], digest, recipe, seed] != self.settings:
                raise ValueError("it was saved for another model, data set, recipe or seed")
            self.history, self.best = History(**state["history"]), state["best"]
            for row in self.history.rows:  # an older checkpoint has fewer columns
                row += [None] * (len(self.history.columns) - len(row))
            self.loss_sum.fill_(self.history.loss_sum)
            self.model.load_state_dict(state["model"])
            for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)


def outputs(
    model: nn.Module, source: Tensor, answers: Tensor, *n_steps: int
) -> tuple[Tensor, Tensor | None]:
    """Teacher-forced logits, (batch, steps, answer length, vocabulary), and any halting logits."""
    with devices.autocast(source.device), devices.attention_kernels():
        return as_steps(model, model(source, prefix_of(answers), *n_steps))


def losses(
    logits: Tensor, halts: Tensor | None, answers: Tensor, recipe: Recipe, method: str = "ponder"
) -> Tensor:
    """Each example's loss: cross-entropy per answer character, or equation 2 over that."""
    targets = answers[:, None].expand(logits.shape[:3])
    each = F.cross_entropy(
        logits.float().flatten(0, 2), targets.flatten(), ignore_index=PAD, reduction="none"
    )
    step_losses = each.view(targets.shape).sum(dim=2) / (targets != PAD).sum(dim=2)
    if halts is None:
        return step_losses[:, 0]
    if method == "act":
        return halting.act_loss(step_losses, halts, recipe.tau)
    loss = halting.ponder_loss(step_losses, halts, recipe.beta, recipe.lambda_p, recipe.regulariser)
    return loss + recipe.last_step * step_losses[:, -1] if recipe.last_step else loss


def loss_of(model: nn.Module) -> Callable[..., Tensor]:
    loss, method = getattr(model, "training_loss", losses), config_of(model).halting
    if "method" in inspect.signature(loss).parameters:
        return partial(loss, method=method)
    if method != "ponder":
        raise ValueError(f"under halting={method!r}, training_loss needs a parameter `method`")
    return loss


@torch.no_grad()
def score_groups(model: nn.Module, examples: Examples, limit: int | None) -> list[list[Any]]:
    """[depth, equations, n, accuracy, mean halting step] for up to `limit` problems a group.

    Greedy decoding is right exactly when every teacher-forced character is, so one pass is enough.
    """
    model.eval()
    groups, rule = [], halting.default_rule(config_of(model).halting)
    for _, members in examples.groups.groupby(list(examples.groups)):
        rows, right, steps = members.index.to_numpy(copy=True)[:limit], [], []
        for chunk in np.array_split(rows, math.ceil(len(rows) / 128)):
            source, answers = examples.take(chunk)
            logits, halts = outputs(model, source, answers)
            chosen = logits[:, 0]
            if halts is not None:
                steps.append(halting.halting_step(halts, rule))
                chosen = logits[torch.arange(len(chunk), device=logits.device), steps[-1] - 1]
            right.append(spells(chosen, answers))
        accuracy = round(int(torch.cat(right).sum()) / len(rows), 6)
        mean_step = round(int(torch.cat(steps).sum()) / len(rows), 4) if steps else None
        groups.append([*members.iloc[0].tolist(), len(rows), accuracy, mean_step])
    return groups
