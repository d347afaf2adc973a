"""The one way to describe a variant: options, each a field of the model, the data or the recipe."""

from __future__ import annotations

import math
import numbers
import re
from ast import literal_eval
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

from paperlib import positions, tasks
from paperlib.config import DataConfig, ModelConfig, Preset, Recipe, RunConfig, plain_value

Options = Mapping[str, Any]

PRETRAINING = "pretraining_"  # before a recipe's field, it means that of the runs that come first
_PARTS = {"model": ModelConfig, "data": DataConfig, "recipe": Recipe}
_CHOSEN_OTHERWISE = ("kind", "cls", "setting", "task", "source")
FIELDS = {
    field.name: (part, str(field.type))
    for part, config in _PARTS.items()
    for field in fields(config)
    if field.name not in _CHOSEN_OTHERWISE
}
FIELDS |= {PRETRAINING + field.name: ("pretraining", str(field.type)) for field in fields(Recipe)}

# No number is negative. These must also be above 0, or below 1, or at most 1.
_ABOVE_0 = {"width", "heads", "feed_forward", "steps", "answer_length", "sinusoid_base", "rate"}
_ABOVE_0 |= {"clip", "batch_size", "easy_repeats", "repeats", "max_steps", "max_epochs", "loops"}
_ABOVE_0 |= {"validate_every", "validate_on", "lambda_p", "max_equations", "modulus", "chains"}
_ABOVE_0 |= {"draws"}
_BELOW_1, _AT_MOST_1 = {"dropout", "momentum", "lambda_p"}, {"alike", "zeros", "target", "enough"}
# What only one way of halting uses.
_USED_BY = {"ponder": {"beta", "lambda_p", "regulariser", "last_step"}, "act": {"tau"}}
_SYNONYMS = {"lr": "rate", "learning_rate": "rate", "updates": "max_steps", "layers": "steps"}


def changing(**options: Any) -> Callable[[RunConfig, Preset], RunConfig]:
    """For a cell's `then`, as in `Cell("ponder", FIGURES, then=changing(steps=10))`."""
    return lambda run, _: varied(run, options)


def varied(run: RunConfig, options: Options) -> RunConfig:
    """`run` with `options`. A recipe's fields leave its pretraining as it is, and so shared.

    An option that this model's way of halting does not use is left out, so nothing trains twice.
    """
    options = checked(options)
    if run.model.kind == "ponder":
        method = options.get("halting", run.model.halting)
        unused = set().union(*_USED_BY.values()) - _USED_BY.get(method, set())
    else:
        unused = {"halting", "ponder_decoder"}.union(*_USED_BY.values())
    changes: dict[str, dict[str, Any]] = {part: {} for part in (*_PARTS, "pretraining")}
    for name, value in options.items():
        if (field := name.removeprefix(PRETRAINING)) not in unused:
            changes[FIELDS[name][0]][field] = value
        else:  # it is still checked
            _PARTS.get(FIELDS[name][0], Recipe)(**{field: value})
    return _changed(run, changes, is_pretraining=run.data.task_name == "sums")


def _changed(run: RunConfig, changes: Mapping[str, Options], is_pretraining: bool) -> RunConfig:
    shared = "modulus" if run.data.modulus else "max_constant"  # by every stage of a task
    data = {k: v for k, v in changes["data"].items() if not is_pretraining or k == shared}
    run = RunConfig(
        replace(run.model, **changes["model"]),
        replace(run.data, **data),
        replace(run.recipe, **changes["pretraining" if is_pretraining else "recipe"]),
        run.seed,
        run.parent and _changed(run.parent, changes, is_pretraining=True),
    )
    kind, task = run.model.positions, run.data.task_name
    if (needed := positions.of(run.model).task) not in (None, task):
        raise ValueError(f"positions={kind!r} needs task={needed!r}")
    if positions.of(run.model).per_equation and task in ("text", "digits"):
        raise ValueError(f"positions={kind!r} needs equations, which this task does not have")
    if run.model.readout == "columns" and kind != "columns":
        raise ValueError("readout='columns' needs positions='columns'; try readout='all'")
    if run.model.readout == "first" and (run.model.answer_length != 2 or task != "deep"):
        raise ValueError("readout='first' needs task='deep' and answer_length=2; try readout='cls'")
    if run.model.kind == "vanilla" and max(run.recipe.loops, default=0) > run.model.steps:
        raise ValueError(f"loops cannot exceed Vanilla's {run.model.steps} layers")
    tasks.check(run.data)
    return run


def checked(options: Options) -> dict[str, Any]:
    """`options` as plain Python values, or `ValueError` for a wrong name, type or range."""
    for name in options:
        if name not in FIELDS:
            typed = str(name).lower().replace("-", "_")
            nearest = get_close_matches(_SYNONYMS.get(typed, typed), FIELDS, n=1, cutoff=0)
            raise ValueError(f"unknown option {name!r}; the nearest is {nearest[0]!r}")
    return {name: _value(name, FIELDS[name][1], value) for name, value in options.items()}


def _value(name: str, annotation: str, value: Any) -> Any:
    value = plain_value(value)
    if value is None and annotation.endswith("None"):
        return None
    if annotation.startswith("tuple"):
        return tuple(
            _number(name, int, x) for x in (value if isinstance(value, tuple) else [value])
        )
    if annotation == "bool" and not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    if annotation == "str" and not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {value!r}")
    if annotation in ("bool", "str"):
        return value
    return _number(name, float if annotation.startswith("float") else int, value)


def _number(name: str, kind: type, value: Any) -> Any:
    field = name.removeprefix(PRETRAINING)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if isinstance(value, tuple):
        raise ValueError(f"{name} must be a number; a sweep varies a list, not a tuple")
    if not (is_number and math.isfinite(value) and kind(value) == value):
        raise ValueError(
            f"{name} must be {'a number' if kind is float else 'an integer'}, not {value!r}"
        )
    limits = {"above 0": value > 0} if field in _ABOVE_0 else {"at least 0": value >= 0}
    if field in _BELOW_1:
        limits["below 1"] = value < 1
    if field in _AT_MOST_1:
        limits["at most 1"] = value <= 1
    if not all(limits.values()):
        raise ValueError(f"{name} must be {' and '.join(limits)}, not {value!r}")
    return kind(value)


def parse(text: str) -> dict[str, list[Any]]:
    """Read `width=96 beta=0.1,0.01 loops=(6,7)`: each option with its list of values."""
    _, *parts = pieces = re.split(r"[\s,;]*([^\s,;=]+)\s*=\s*", text.strip())
    if pieces[0] or not all(part.strip(",;[]") for part in parts):
        raise ValueError(f"options look like width=96 beta=0.03, not {text!r}")
    options: dict[str, list[Any]] = {}
    for name, values in zip(parts[::2], parts[1::2], strict=True):
        if name in options:
            raise ValueError(f"{name} is given twice; separate its values by commas")
        options[name] = list(map(_literal, re.findall(r"\([^)]*\)|[^,;\s\[\]]+", values)))
    return options


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return literal_eval(text.capitalize() if text.isalpha() else text)  # true is True
    return text


def overrides(given: str | Options | None) -> dict[str, Any]:
    """A notebook's `overrides` parameter, as text or as a mapping: one value for each option."""
    if given is None or isinstance(given, Mapping):
        return checked(given or {})
    options = parse(str(given))
    for name, values in options.items():
        if len(values) != 1:
            raise ValueError(
                f"overrides takes one value of {name}; paperlib.sweep compares several"
            )
    return checked({name: value for name, (value,) in options.items()})


def label(options: Options) -> str:
    return " ".join(f"{name}={value}" for name, value in options.items())
