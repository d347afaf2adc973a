"""A user's own task: inputs and answers as text, with a vocabulary that comes from the data."""

from __future__ import annotations

import hashlib
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from paperlib.config import DataConfig, ModelConfig, RunConfig
from paperlib.data import TEST_SHARE, VALIDATION_SHARE, Dataset
from paperlib.problems import Text
from paperlib.tasks import _rows as rows
from paperlib.tasks._own import OWN
from paperlib.tasks._vocabularies import TEXT_MARKS
from paperlib.tasks.base import Task

MAX_CHARACTERS = {"input": 256, "answer": 32}
MAX_GROUPS = 100
SPLITS = {"train": "train", "training": "train", "test": "test"}
SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")
# These come from the data, or refer to equations and pretraining, which it does not have.
FIXED = ("vocabulary", "answer_length", "easy_steps", "easy_repeats", "repeats", "pretraining_")

Record = tuple[str, str, str, str]  # input, answer, group, split

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff]")


class TextDataset(Dataset):
    """A task that is already split, as `paperlib.generated` gives it."""

    __slots__ = ("name",)  # for a sweep's table; `Dataset` takes its other attributes for parts
    name: str

    @property
    def vocabulary(self) -> str:
        """That of a model for this task: four marks, and then its characters."""
        return _fitted(ModelConfig(), [*self.train, *self.validation, *self.test]).vocabulary


def read(source: Any, columns: rows.Columns = None) -> list[Record]:
    """The distinct examples of a file or DataFrame, or `ValueError` naming the row at fault."""
    return _distinct(rows.read(source, ("input", "answer"), ("group", "split"), columns))


def _distinct(table: Iterable[rows.Row]) -> list[Record]:
    found: dict[str, Record] = {}
    first_place: dict[bool, str] = {}  # of a row with a split, and of one without
    for place, row in table:
        first_place.setdefault("split" in row, place)
        if len(first_place) > 1:
            raise ValueError(f"{first_place[False]}: it has no split, but other rows have one")
        for column, limit in MAX_CHARACTERS.items():
            row[column] = row[column].replace("\r\n", "\n")
            if not 0 < len(row[column]) <= limit:
                raise ValueError(f"{place}: its {column} must have 1 to {limit} characters")
            if _CONTROL.search(row[column]):
                raise ValueError(f"{place}: its {column} has a control character")
        if "split" in row and row["split"].lower() not in SPLITS:
            raise ValueError(
                f"{place}: split must be train, validation or test, not {row['split']!r}"
            )
        split = SPLITS[row.get("split", "train").lower()]
        record = row["input"], row["answer"], row.get("group", ""), split
        earlier = found.setdefault(row["input"], record)
        for what, old, new in zip(
            ("answer", "group", "split"), earlier[1:], record[1:], strict=True
        ):
            if old != new:
                both = f"two different {what}s, {old!r} and {new!r}"
                raise ValueError(f"{place}: the input {row['input'][:60]!r} has {both}")
    if (groups := len({group for _, _, group, _ in found.values()})) > MAX_GROUPS:
        raise ValueError(f"the task has {groups:,} groups; the limit is {MAX_GROUPS}")
    return list(found.values())


def register(source: Any, columns: rows.Columns = None) -> str:
    """The label in `OWN` of the examples in `source`. It follows their content, not their name."""
    if isinstance(source, TextDataset):
        records = [
            (x.input, x.answer, x.label, k) for k, part in vars(source).items() for x in part
        ]
    else:
        records = read(source, columns)
    OWN[label := hashlib.sha256(json.dumps(records).encode()).hexdigest()[:12]] = records
    return label


def trained_on(label: str, run: RunConfig) -> RunConfig:
    """`run`'s model and recipe, trained from nothing on those examples."""
    model = _fitted(run.model, [Text(text, answer) for text, answer, _, _ in OWN[label]])
    recipe = replace(run.recipe, easy_steps=0, easy_repeats=1, repeats=1)
    return RunConfig(model, DataConfig(task="text", source=label), recipe, run.seed)


def _fitted(model: ModelConfig, examples: Sequence[Text]) -> ModelConfig:
    characters = {c for example in examples for c in f"{example.input}{example.answer}"}
    longest = max((len(str(example.answer)) for example in examples), default=0)
    vocabulary = TEXT_MARKS + "".join(sorted(characters))
    return replace(model, vocabulary=vocabulary, answer_length=longest + 1)


class UsersText(Task):
    settings = ("source",)

    def build(self, config: DataConfig, seed: int) -> Dataset:
        """A part that the `split` column does not give is drawn from training, group by group."""
        parts: dict[str, list[Text]] = {"train": [], "validation": [], "test": []}
        for text, answer, group, split in OWN[config.source]:
            parts[split].append(Text(text, answer, group))
        for name, share in {"test": TEST_SHARE, "validation": VALIDATION_SHARE}.items():
            if parts[name]:
                continue
            groups = defaultdict(list)
            for example in parts["train"]:
                groups[example.label].append(example)
            parts["train"] = []
            for label, members in sorted(groups.items()):
                random.Random(f"text {seed} {name} {label}").shuffle(members)
                parts[name] += members[: round(share * len(members))]
                parts["train"] += members[round(share * len(members)) :]
        if empty := [name for name, part in parts.items() if not part]:
            raise ValueError(f"the task has too few examples: none is left for its {empty[0]} set")
        return Dataset(**parts)
