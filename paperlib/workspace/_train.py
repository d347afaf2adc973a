"""`paperlib.train`: the training loop with a progress bar, checkpoints and a model's own loss."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from paperlib._plumbing import console, devices
from paperlib._plumbing.files import reading, replacing
from paperlib.batches import Examples
from paperlib.config import LAPTOP, ModelConfig, Recipe, check
from paperlib.data import Dataset
from paperlib.models import config_of
from paperlib.training import History, _Trainer, losses

CHECKPOINT_SECONDS = 30
SAVING_SECONDS = 0.5  # a slower save lengthens that interval in proportion: under 2% of the time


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


def loss_of(model: nn.Module) -> Callable[..., Tensor]:
    loss, method = getattr(model, "training_loss", losses), config_of(model).halting
    if "method" in inspect.signature(loss).parameters:
        return partial(loss, method=method)
    if method != "ponder":
        raise ValueError(f"under halting={method!r}, training_loss needs a parameter `method`")
    return loss


class Trainer(_Trainer):
    """A trainer that can be interrupted, and go on from its checkpoint."""

    def __init__(self, model: nn.Module, recipe: Recipe, seed: int = 0) -> None:
        super().__init__(model, recipe, seed)
        self.losses = loss_of(model)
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
        self.due = time.perf_counter() + CHECKPOINT_SECONDS
        super().fit(examples, validation, report)
        if self.checkpoint:
            self.save(self.checkpoint)

    def after_update(self) -> None:
        if self.checkpoint and (before := time.perf_counter()) >= self.due:
            self.save(self.checkpoint)
            now = time.perf_counter()
            self.due = now + CHECKPOINT_SECONDS * max(1, (now - before) / SAVING_SECONDS)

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
