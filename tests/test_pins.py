"""Moving code must not move results: keys, data, initial weights and losses are those released."""

from dataclasses import replace

import pytest
import torch

import paperlib
from helpers import STYLES
from paperlib import tasks
from paperlib.config import MODELS, SMOKE, DataConfig
from paperlib.models import build_model
from paperlib.runs import store
from paperlib.runs.variants import varied

PAPERS = {"pre_norm": False, "positions": "sinusoidal", "reinject": False}
PAPERS |= {"ponder_decoder": "restart", "dropout": 0.1, "optimiser": "adam"}
CARRIED = {"afresh": False, "reinject": True, "positions": "names", "readout": "cls"}
MIXTURE = {"noise": 0.3, "afresh": True, "gated": True, "normalise": True, "readout": "cls"}


@pytest.mark.parametrize(
    ("task", "options", "key", "losses"),
    [
        ("chains", {}, "9c4a33ef3b", [2.9428, 2.8072, 2.9263]),
        ("chains", PAPERS, "2d31f5f77d", [2.3819, 2.4855, 2.4820]),
        ("chains", PAPERS | {"positions": "distance"}, "8ef2c1603a", [2.3235, 2.4775, 2.4734]),
        ("chains", {"halting": "act"}, "aa725868be", [2.9428, 2.8072, 2.9051]),
        ("chains", {"every_step": True}, "9c4a33ef3b", [2.9428, 2.9136, 2.9263]),
        ("chains", MIXTURE | {"halting": "act"}, "42ff9fc886", [3.1082, 2.9139, 2.9819]),
        ("modular", {}, "a705dc44fb", [2.8751, 3.2759, 3.2783]),
        ("arithmetic", {}, "567be1ebb6", [2.4322, 2.3627, 2.3632]),
        ("arithmetic", {"positions": "columns"}, "d6f4b68fb5", [2.6754, 2.2993, 2.3038]),
        ("deep", {}, "4f65442aee", [2.8353, 2.6002, 2.6117]),
        ("deep", CARRIED, "fbdd759592", [4.9223, 5.4634, 5.4526]),
        ("raw", {}, "ff139a4155", [1.8937, 1.812, 1.8297]),
        ("raw", {"positions": "scan", "reinject": True}, "722cd42734", [1.7744, 1.941, 1.8691]),
    ],
)
def test_each_architecture_has_the_released_key_and_loss(task, options, key, losses):
    """Vanilla's, Loop's and Ponder's after six updates, and Ponder's key."""
    found = []
    for kind in MODELS:
        run = varied(tasks.TASKS[task].after(SMOKE.run(kind, (1000,) * 3), SMOKE), options)
        model, data = build_model(run.model), tasks.build(run.data, 0)
        history = paperlib.train(model, data, run.recipe, device="cpu", progress=False)
        found.append(history.curve.loss.iloc[-1])
    assert store.key(run) == key and found == pytest.approx(losses, abs=1e-3)


@pytest.mark.parametrize(
    ("task", "digest"),
    [("digits", "eaeb7d60e7a5"), ("deep", "78d5f64e02dc"), ("raw", "0d321785e343")],
)
def test_each_curriculum_ends_on_the_released_data(task, digest):
    run = tasks.TASKS[task].after(SMOKE.run("ponder", None), SMOKE)
    assert tasks.build(run.data, 0).digest()[:12] == digest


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
    assert tasks.build(config, 0).digest()[:12] == digest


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
