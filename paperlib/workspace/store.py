"""A run on disk: its key, its three files, and reading them back without trusting them."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor, nn

from paperlib import tasks
from paperlib._plumbing.files import reading
from paperlib.architectures._building import build_model
from paperlib.config import DataConfig, ModelConfig, Recipe, RunConfig, check_choice, setting_name
from paperlib.models import Transformer
from paperlib.problems import Example
from paperlib.tasks._own import OWN
from paperlib.workspace import _weights, locations
from paperlib.workspace._weights import weights_of

FORMAT = 2  # the newest that can be read. Training writes 1, and `_without_problems` 2.
REVISION = 1  # of the computation; raise it when the same config would train other weights

RECORD, PREDICTIONS, WEIGHTS = "run.json", "predictions.csv.gz", "model.safetensors"
_RECORD_FIELDS = {"key", "config", "sha256", "accuracy", "steps", "seconds", "stopped", "curve"}


def key(config: RunConfig) -> str:
    """A hash of all that decides a run's result. Devices and paths are no part of it."""
    identity = {
        "revision": REVISION,
        "vocabulary": config.model.vocabulary,
        "parent": key(config.parent) if config.parent else None,
        "seed": config.seed,
        **{part: _changed(getattr(config, part)) for part in ("model", "data", "recipe")},
    }
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def _changed(part: Any) -> dict[str, Any]:
    assert is_dataclass(part)
    values = {f.name: v for f in fields(part) if (v := getattr(part, f.name)) != f.default}
    return {
        name: int(v) if isinstance(v, float) and v.is_integer() else v for name, v in values.items()
    }


def model_name(config: RunConfig) -> str:
    """Such as "loop" or "ponder-modular"."""
    return (config.model.cls.partition("-")[0] or config.model.kind) + tasks.of(config.data).suffix


def data_name(config: RunConfig) -> str:
    """Such as "1K/5K/0" or "sums"."""
    return setting_name(config.data.setting) if config.data.setting else config.data.task_name


def name(config: RunConfig) -> str:
    """The run's folder, such as `loop-1000-5000-0-seed0-1a2b3c4d5e`."""
    data = "-".join(map(str, config.data.setting or [config.data.task_name]))
    return f"{model_name(config)}-{data}-seed{config.seed}-{key(config)}"


def with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}


def config_from(stored: dict[str, Any]) -> RunConfig:
    return RunConfig(
        ModelConfig(**with_tuples(stored["model"])),
        _as_stored(DataConfig, stored["data"]),
        _as_stored(Recipe, stored["recipe"]),
        stored["seed"],
        config_from(stored["parent"]) if stored["parent"] else None,
    )


def _as_stored(cls: type, stored: dict[str, Any]) -> Any:
    """An earlier release trained on numbers that are now out of range, and those runs must open."""
    values = with_tuples(stored)
    numbers = {name: x for name, x in values.items() if isinstance(x, int | float)}
    part = cls(**values | {name: getattr(cls, name) for name in numbers})
    vars(part).update(numbers)
    return part


def rebuilt(
    config: ModelConfig, weights: bytes, cls: type[nn.Module] | None = None, seed: int = 0
) -> Any:
    """A model with stored weights, on the CPU and in evaluation mode. No stored code is run."""
    if cls is None and config.cls and config.cls not in OWN:
        name = config.cls.partition("-")[0]
        raise ValueError(f"these are the weights of your own class; load them with cls={name}")
    model, (tensors, attributes) = build_model(config, seed, cls), _weights.read(weights)
    types = {x.dtype for x in tensors.values() if isinstance(x, Tensor) and x.is_floating_point()}
    try:
        (model.to(types.pop()) if len(types) == 1 else model).load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise ValueError(f"the weights do not fit {type(model).__name__}: {cause}") from None
    _weights.set_attributes(model, attributes)
    return model.eval()


def pack(record: dict[str, Any], predictions: pd.DataFrame, model: nn.Module) -> dict[str, bytes]:
    """A finished run's files, by name."""
    return _packed({"format": 1, **record, "sha256": {}}, predictions, {WEIGHTS: weights_of(model)})


def _packed(
    record: dict[str, Any], table: pd.DataFrame, more: dict[str, bytes]
) -> dict[str, bytes]:
    text = table.to_csv(index=False, lineterminator="\n")
    files = {PREDICTIONS: gzip.compress(text.encode(), mtime=0), **more}
    digests = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
    record = record | {"sha256": record["sha256"] | digests}
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in record.items())
    return files | {RECORD: f"{{\n{lines}\n}}\n".encode()}


def _without_problems(run: Run) -> dict[str, bytes]:
    """New files for a published run, without what its seed can draw again: the problems, their
    answers, and the predictions that equal those. None are needed for a user's own task."""
    if run.config.data.source or "problems_digest" in run.record:
        return {}
    whole = run.predictions
    record = run.record | {"format": 2, "problems_digest": _digest(whole.problem)}
    _redrawn(run.config, record)
    table = whole.assign(prediction=whole.prediction.mask(whole.correct))
    return _packed(record, table.drop(columns=["problem", "answer"]), {})


def _redrawn(config: RunConfig, record: dict[str, Any]) -> list[Example]:
    problems = _drawn(config.data, config.seed)
    if _digest(problems) != record["problems_digest"]:
        raise ValueError("its problems are not stored, and this Python draws others from its seed")
    return problems


@lru_cache(maxsize=8)  # the three models of a row share each seed's problems
def _drawn(data: DataConfig, seed: int) -> list[Example]:
    data = replace(data, draws=0)  # those come last, are for training, and take longest
    return list(chain(*tasks._scored(data, seed).values()))


def _digest(problems: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(map(str, problems)).encode()).hexdigest()


@dataclass(frozen=True)
class Run:
    """A finished run. Its tables and weights are checked against their digests when read."""

    folder: Path
    config: RunConfig
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path, expected: RunConfig | None = None) -> Run:
        with reading(folder / RECORD):
            record = json.loads((folder / RECORD).read_bytes())
            if not isinstance(record, dict) or "format" not in record:
                raise ValueError("it is not the record of a run")
            if record["format"] > FORMAT:
                raise ValueError(
                    f"it has format version {record['format']}, and this paperlib reads up to "
                    f"{FORMAT}; upgrade paperlib"
                )
            if missing := _RECORD_FIELDS - set(record):
                raise ValueError(f"it lacks {', '.join(sorted(missing))}")
            run = cls(folder, config_from(record["config"]), record)
            if expected and run.config != expected:
                raise ValueError("it is the record of another run")
        return run

    def __repr__(self) -> str:
        return f"Run({self.folder.name!r})"

    def read(self, file: str) -> bytes:
        with reading(self.folder / file):
            content = (self.folder / file).read_bytes()
            if hashlib.sha256(content).hexdigest() != self.record["sha256"][file]:
                raise ValueError(
                    "it is truncated or belongs to another run; restore it, or move its folder "
                    "away to train the run again"
                )
        return content

    def verify(self) -> None:
        """Raise `BadFile` unless the files are whole. Only published runs may lack weights."""
        self.read(PREDICTIONS)
        if self.has_weights or self.folder.parent != locations.published() / "results":
            self.read(WEIGHTS)

    def accuracy(self, split: str) -> float:
        """As recorded. Reading the predictions checks the record against them."""
        check_choice("split", split, self._stored.split.unique())
        return self.record["accuracy"][split]

    @property
    def table_name(self) -> str:
        """For a study's table of this run. A run that is trained again may have other weights."""
        return f"{self.folder.name}-{self.record['sha256'][WEIGHTS][:8]}.csv"

    @property
    def has_weights(self) -> bool:
        return (self.folder / WEIGHTS).exists()

    @property
    def curve(self) -> pd.DataFrame:
        """Validation accuracy and halting during training, by depth and equation count."""
        return pd.DataFrame(self.record["curve"]["rows"], columns=self.record["curve"]["columns"])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each problem scored; `split` is validation, test or fresh."""
        if "problem" in self._stored:
            return self._stored
        with reading(self.folder / RECORD):
            problems, table = _redrawn(self.config, self.record), self._stored.copy()
        table.insert(1, "problem", list(map(str, problems)))
        table.insert(3, "answer", [problem.answer for problem in problems])
        return table.assign(prediction=table.prediction.mask(table.correct, table.answer))

    @property
    def scores(self) -> pd.DataFrame:
        """`predictions` without problems and answers, which a published run takes time to draw."""
        return self._stored.drop(columns=["problem", "prediction", "answer"], errors="ignore")

    @cached_property
    def _stored(self) -> pd.DataFrame:
        content = io.BytesIO(self.read(PREDICTIONS))
        text = dict.fromkeys(("problem", "prediction", "answer", "group"), "string")
        types = text if self.config.data.source else {"prediction": "Int64"}
        table = pd.read_csv(
            content, compression="gzip", dtype=types, keep_default_na=False, na_values=[""]
        )
        with reading(self.folder / RECORD):
            for split, accuracy in table.groupby("split").correct.mean().items():
                if not math.isclose(self.record["accuracy"].get(split, -1), accuracy):
                    raise ValueError(f"its {split} accuracy is missing, or is not its predictions'")
        return table

    def model(self, cls: type[nn.Module] | None = None) -> Transformer:
        """The trained model, on the CPU and in evaluation mode."""
        if not self.has_weights:
            raise ValueError(
                f"{self.folder} has no {WEIGHTS}; `paperlib run` trains a copy that has"
            )
        model = rebuilt(self.config.model, self.read(WEIGHTS), cls, self.config.seed)
        model.trained_on = self.config.data
        return model


def find(config: RunConfig, results: Path) -> Run | None:
    """The finished run of `config` in `results`, if there is one."""
    folder = results / name(config)
    return Run.open(folder, config) if folder.exists() else None


def stored(results: Path) -> list[Run]:
    """Every finished run in `results`."""
    return [Run.open(record.parent) for record in sorted(results.glob(f"[!.]*/{RECORD}"))]
