"""A run on disk: its key, its three files, and reading them back without trusting them."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch

from paperlib import locations
from paperlib.config import DataConfig, ModelConfig, Recipe, RunConfig
from paperlib.experiments import SHIPPED
from paperlib.files import reading
from paperlib.models import Transformer, build_model

FORMAT = 1  # of the files; raise it with a migration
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
    """Such as "loop". "-general" marks every kind of dummy, and "-modular" a modulus."""
    data = config.data
    return config.model.kind + "-general" * data.mixed + "-modular" * bool(data.modulus)


def name(config: RunConfig) -> str:
    """The run's folder, such as `loop-1000-5000-0-seed0-1a2b3c4d5e`."""
    data = "-".join(map(str, config.data.setting or ["sums"]))
    return f"{model_name(config)}-{data}-seed{config.seed}-{key(config)}"


def config_from(stored: dict[str, Any]) -> RunConfig:
    def part(name: str) -> dict[str, Any]:  # JSON has no tuples
        return {k: tuple(v) if isinstance(v, list) else v for k, v in stored[name].items()}

    return RunConfig(
        ModelConfig(**part("model")),
        DataConfig(**part("data")),
        Recipe(**part("recipe")),
        stored["seed"],
        config_from(stored["parent"]) if stored["parent"] else None,
    )


def pack(record: dict[str, Any], predictions: pd.DataFrame, model: Transformer) -> dict[str, bytes]:
    """A finished run's files, by name."""
    table = predictions.to_csv(index=False, lineterminator="\n")
    files = {
        PREDICTIONS: gzip.compress(table.encode(), mtime=0),
        WEIGHTS: safetensors.torch.save({k: x.cpu() for k, x in model.state_dict().items()}),
    }
    digests = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
    record = {"format": FORMAT, **record, "sha256": digests}
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in record.items())
    return files | {RECORD: f"{{\n{lines}\n}}\n".encode()}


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
        content = io.BytesIO(self.read(PREDICTIONS))
        return pd.read_csv(content, compression="gzip", dtype={"prediction": "Int64"})

    def model(self) -> Transformer:
        """The trained model, on the CPU and in evaluation mode."""
        if not self.has_weights:
            raise ValueError(
                f"{self.folder} has no {WEIGHTS}; `paperlib run` trains a copy that has"
            )
        model = build_model(self.config.model)
        model.load_state_dict(safetensors.torch.load(self.read(WEIGHTS)))
        model.trained_on = self.config.data
        return model.eval()


def find(config: RunConfig, results: Path) -> Run | None:
    """The finished run of `config` in `results`, if there is one."""
    folder = results / name(config)
    return Run.open(folder, config) if folder.exists() else None


def stored(results: Path) -> list[Run]:
    """Every finished run in `results`."""
    return [Run.open(record.parent) for record in sorted(results.glob(f"[!.]*/{RECORD}"))]


def load(model: str | Path) -> Transformer:
    """A shipped model, named as in `experiments.SHIPPED`, or the model in a run's folder."""
    if isinstance(model, str) and (wanted := model.strip().lower().replace("_", "-")) in SHIPPED:
        for weights in (locations.published() / "results").glob(f"*/{WEIGHTS}"):
            if model_name((run := Run.open(weights.parent)).config) == wanted:
                return run.model()
        raise ValueError(f"the weights of {wanted} are missing from this copy of paperlib")
    if not isinstance(model, str | Path) or not Path(model).expanduser().is_dir():
        names = ", ".join(SHIPPED)
        raise ValueError(
            f"unknown model {str(model)!r}; choose from {names}, or give a run's folder"
        )
    return Run.open(Path(model).expanduser()).model()
