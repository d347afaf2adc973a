"""What the released version offered still works: its names, its data and its initial weights."""

import inspect
import json
from dataclasses import replace
from functools import reduce
from importlib import import_module

import pytest
import torch

from helpers import DATA, STYLES
from paperlib.config import DataConfig
from paperlib.models import build_model

# For each module, its public names; for a function or a class, with its parameters in order.
NAMES = json.loads((DATA / "released_names.json").read_bytes())


@pytest.mark.parametrize("path", NAMES)
def test_every_released_name_is_in_its_place_and_takes_its_arguments(path):
    module = import_module(path)
    for name, parameters in NAMES[path].items():
        found = reduce(getattr, name.split("."), module)
        if parameters:
            now = [p for p in inspect.signature(found).parameters if p != "self"]
            then = parameters.removesuffix(" options").split()  # `**options` stays the last
            assert now[: len(then)] == then and set(parameters.split()) <= set(now), name


@pytest.mark.parametrize(
    ("config", "digest"),
    [
        (DataConfig(max_constant=19), "c330123ba9cf"),
        (DataConfig((50, 50, 50)), "818498d87c29"),
        (DataConfig((50,) * 4, mixed=True, max_equations=5, alike=0.3), "79e8d05e1df0"),
        (DataConfig((50,) * 4, fresh=5, modulus=7, chains=(8, 4)), "73d667bed024"),
    ],
)
def test_each_task_draws_the_released_data(config, digest):
    assert import_module("paperlib.data").build(config, 0).digest()[:12] == digest


@pytest.mark.parametrize(
    ("style", "kind", "checksum"),
    [
        ("laptop", "vanilla", -27.4091),
        ("laptop", "loop", -15.2178),
        ("laptop", "ponder", -15.6260),
        ("paper", "vanilla", 13.1039),
        ("paper", "loop", -1.3756),
        ("paper", "ponder", -1.1766),
        ("modular", "vanilla", 0.0299),
        ("modular", "loop", 22.5025),
        ("modular", "ponder", 22.6687),
    ],
)
def test_each_architecture_starts_from_the_released_weights(style, kind, checksum):
    """A sum in which every weight's value and place counts; CPUs differ in the last bits."""
    model = build_model(replace(STYLES[style], kind=kind))
    weights = torch.cat([x.flatten() for x in model.state_dict().values()]).double()
    assert weights @ torch.arange(len(weights)).double().cos() == pytest.approx(checksum, abs=1e-3)
