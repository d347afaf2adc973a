"""`paperlib.sweep`: any models, data and options over seeds, as ordinary stored runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, product, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

from paperlib import tasks
from paperlib.architectures._building import CLASSES, build_model, takes_config
from paperlib.batches import Examples
from paperlib.config import (
    MODELS,
    OWN,
    TABLE1,
    Preset,
    RunConfig,
    as_setting,
    check_choice,
    setting_name,
)
from paperlib.experiments import Cell
from paperlib.models import Transformer
from paperlib.report import effects, plots
from paperlib.tasks import text
from paperlib.tasks.chains import check_setting
from paperlib.workspace import own, scheduling, variants
from paperlib.workspace._lab import Lab
from paperlib.workspace._train import loss_of
from paperlib.workspace.store import Run

RESULTS = ["seed", "accuracy", "halting_step", "updates", "seconds", "folder"]

Choice = tuple[Any, Any]  # how a value reads in the table, and the value


def sweep(
    model: Any = "ponder",
    *,
    setting: Any = None,
    task: Any = None,
    columns: Mapping[str, Any] | None = None,
    seeds: int | str | Iterable[int] = 0,
    preset: str = "laptop",
    out: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Train each combination on each seed, or reuse its stored run. A list is varied.

    `model` is a name or your own class. The data is a `setting` such as "1K/5K/0", or a `task`:
    "digits", "deep", "modular", or a file or DataFrame of `input` and `answer`, whose own names
    `columns` may give. `options` are fields of `config.ModelConfig`, `DataConfig` and `Recipe`.
    """
    lab = Lab(preset, seeds, out, device, workers, scheduler)
    return table(lab, model, setting=setting, task=task, columns=columns, **options)


def table(
    lab: Lab, model: Any, /, *, setting: Any = None, task: Any = None, **options: Any
) -> pd.DataFrame:
    """`sweep` in a lab: a row for each combination and seed."""
    labels, cells = variants_of(model, setting=setting, task=task, **options)
    pending = scheduling.pending(lab.configs(cells), lab.results)
    for config in {(config.model, config.data): config for config in pending}.values():
        _rehearse(config)
    runs = zip(product(labels, lab.seeds), lab.runs(cells), strict=True)
    return pd.DataFrame(label | _outcome(run) for (label, _), run in runs)


def variants_of(
    model: Any, /, *, setting: Any = None, task: Any = None, columns: Any = None, **options: Any
) -> tuple[list[dict[str, Any]], list[Cell]]:
    """The labels and the cell of each combination."""
    if setting is None and task is None:
        raise ValueError(
            'give a setting such as "1K/5K/0", or a task: digits, deep, modular or a file'
        )
    if "seed" in options:
        raise ValueError("unknown option 'seed'; the nearest is 'seeds'")
    choices = {"model": _distinct(list(map(_model, _values("model", model))))}
    if setting is not None:
        counts = map(as_setting, _values("setting", setting))
        choices["setting"] = _distinct([(setting_name(each), each) for each in counts])
    if task is not None:
        choices["task"] = _distinct([_task(each, columns) for each in _values("task", task)])
    elif columns:
        raise ValueError("columns needs a task that is a file or a DataFrame")
    for name, given in options.items():
        values = (variants.checked({name: value})[name] for value in _values(name, given))
        choices[name] = _distinct([(value, value) for value in values])
    labels, cells, told = [], [], set[str]()
    for combination in product(*choices.values()):
        shown, chosen = (
            dict(zip(choices, side, strict=True)) for side in zip(*combination, strict=True)
        )
        (kind, cls), counts = chosen.pop("model"), chosen.pop("setting", None)
        then = partial(_variant, told, cls, counts is not None, chosen.pop("task", None), chosen)
        labels.append(shown)
        cells.append(Cell(kind, counts or TABLE1[0], then=then))
    return labels, cells


def _variant(
    told: set[str],
    cls: str,
    has_setting: bool,
    task: str | None,
    options: Mapping[str, Any],
    run: RunConfig,
    preset: Preset,
) -> RunConfig:
    own_model = task in tasks.TASKS and not (task == "modular" and "vocabulary" in options)
    if task and own_model and (own_run := tasks.TASKS[task].after(run, preset)) != run:
        data = replace(own_run.data, setting=run.data.setting) if has_setting else own_run.data
        run = replace(own_run, data=data)
    elif task in tasks.TASKS:
        data = replace(run.data, setting=run.data.setting if has_setting else None)
        run = replace(run, data=data if data.task_name == task else replace(data, task=task))
    elif task:
        given = [*options, *["setting"] * has_setting]
        if unused := [name for name in given if name.startswith((*text.FIXED, "setting"))]:
            raise ValueError(f"a task from a file or DataFrame has no use for {unused[0]}")
        run = text.trained_on(task, run)
    if cls and not takes_config(OWN[cls]):
        parts = {name: variants.FIELDS[name][0] for name in options if name != "halting"}
        if lost := [name for name, part in parts.items() if part == "model"]:
            raise ValueError(f"{lost[0]} cannot reach {OWN[cls].__name__}, which takes no `config`")
    return variants.varied(of_class(run, cls), options, told)


def of_class(run: RunConfig, cls: str) -> RunConfig:
    parent = run.parent and of_class(run.parent, cls)
    return replace(run, model=replace(run.model, cls=cls), parent=parent)


def _values(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | range | np.ndarray | pd.Series) else [given]
    if not values:
        raise ValueError(f"the list for {name} is empty")
    return values


def _distinct(choices: Sequence[Choice]) -> list[Choice]:
    """Each value once. Different classes or tables of one name are numbered."""
    labels = {value: label for label, value in choices}
    names = list(labels.values())
    return [
        (label if names.count(label) == 1 else f"{label} {names[: i + 1].count(label)}", value)
        for i, (value, label) in enumerate(labels.items())
    ]


def _model(model: Any) -> Choice:
    """Its kind, and the label of a user's class. Any other module may halt, like Ponder."""
    if isinstance(model, str):
        check_choice("model", kind := model.strip().lower(), MODELS)
        return kind, (kind, "")
    if not (isinstance(model, type) and issubclass(model, nn.Module)):
        raise ValueError(
            f"model must be a name or an nn.Module's class, not {type(model).__name__}"
        )
    kind = model.kind if issubclass(model, Transformer) else "ponder"
    if model in CLASSES.values():
        return kind, (kind, "")
    return model.__name__, (kind, own.register(model))


def _task(task: Any, columns: Any) -> Choice:
    if isinstance(task, str) and task in tasks.TASKS and task not in ("sums", "text"):
        return task, task
    label = text.register(task, columns)
    return "DataFrame" if isinstance(task, pd.DataFrame) else Path(task).name, label


def _rehearse(config: RunConfig) -> None:
    """Fail now, and not in a worker, if the data cannot be made or the model cannot take it."""
    check_setting(config.data)
    data = tasks.build(config.data, config.seed)
    longest = max(data.train, key=lambda example: len(str(example.answer)))
    Examples([longest, *data.train[:100]], config.model, torch.device("cpu"))
    loss_of(build_model(config.model))


def _outcome(run: Run) -> dict[str, Any]:
    steps = run.predictions.query("split == 'test'").steps.mean()
    effort = run.record["steps"], run.record["seconds"], str(run.folder)
    return dict(zip(RESULTS, (run.config.seed, run.accuracy("test"), steps, *effort), strict=True))


def plot_sweep(table: pd.DataFrame, x: str | None = None) -> Figure:
    """Accuracy and halting step against the option `x`, by default the last one that varies.

    A dot is a seed, and a bar the 95% interval of their mean. Other options get a colour each.
    """
    options = list(takewhile(lambda column: column not in RESULTS, table))
    table = table.assign(**{name: table[name].map(str) for name in options})
    varying = [name for name in options if table[name].nunique() > 1]
    check_choice("option", x := x or (varying or options[:1])[-1], options)
    others = [name for name in varying if name != x] or ["model"] * (x != "model")
    place = {value: i for i, value in enumerate(table[x].unique())}
    series = table.groupby(others or (lambda _: ""), sort=False)
    figure, axes = plots.panels(2, 9, 3.4, sharey=False)
    labels = {"accuracy": "Test accuracy", "halting_step": "Mean halting step"}
    for ax, (y, label) in zip(axes, labels.items(), strict=True):
        for i, ((_, rows), colour) in enumerate(zip(series, cycle(plots.PALETTE))):
            at = rows[x].map(place) + 0.5 * (i + 0.5) / len(series) - 0.25
            means = pd.DataFrame(map(effects.interval, (v for _, v in rows[y].groupby(at))))
            name = ", ".join(
                rows[o].iloc[0] if o == "model" else f"{o}={rows[o].iloc[0]}" for o in others
            )
            colour = plots.COLOURS.get(name, colour) if set(table.model) <= set(MODELS) else colour
            spread = means.high - means["mean"]
            ax.errorbar(
                sorted(set(at)), means["mean"], spread, fmt="o", c=colour, capsize=3, label=name
            )
            ax.scatter(at + 0.04, rows[y], s=8, c="black", zorder=3)
        ax.set(xlabel=x, ylabel=label, xlim=(-0.6, len(place) - 0.4))
        ax.set_xticks(list(place.values()), list(place), parse_math=False)
    if others:
        figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False
        )
    fixed = {name: table[name].iloc[0] for name in options if name not in (x, *varying, *others)}
    figure.suptitle(variants.label(fixed), fontsize=10, parse_math=False)
    return figure
