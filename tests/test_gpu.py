from dataclasses import replace

import pytest
import torch

import paperlib
from helpers import STYLES, computed, differing, short_run, tensors, wide
from paperlib.architectures._building import build_model
from paperlib.config import LAPTOP, MODELS, PAPER
from paperlib.workspace import scheduling
from paperlib.workspace._train import Trainer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 0.003), (True, 0.2)])
def test_logits_and_gradients_are_the_cpus(kind, style, bf16, tolerance, chains, monkeypatch):
    if not bf16:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    expected, found = (computed(wide(kind, style).to(d), chains.test) for d in ("cpu", "cuda"))
    assert differing(found, expected, tolerance) == []


@pytest.mark.parametrize("preset", [LAPTOP, PAPER], ids=lambda preset: preset.name)
def test_a_training_step_never_waits_for_the_device(preset, chains):
    model = build_model(preset.model).cuda()
    trainer = Trainer(model, preset.fine_tuning)
    batch = [x.cuda() for x in tensors(model, chains.test)]
    trainer.step(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.loss_sum.isfinite()


def test_training_learns():
    model, dataset = build_model(LAPTOP.model), paperlib.make_dataset((1000, 0, 0))
    paperlib.train(model, dataset, replace(LAPTOP.fine_tuning, easy_steps=0), device="cuda")
    assert paperlib.solve(model, dataset.test).correct.mean() > 0.9


def test_shipped_weights_answer_as_on_the_cpu(chains):
    on_cpu = paperlib.solve(paperlib.load("ponder"), chains.test)
    assert paperlib.solve(paperlib.load("ponder").cuda(), chains.test).equals(on_cpu)


@pytest.mark.usefixtures("new_workers")
def test_runs_share_a_gpu_and_open_on_the_cpu(tmp_path):
    for run in scheduling.obtain([short_run(seed=s) for s in (0, 1)], tmp_path, "cuda:0", 2):
        assert run.record["device"] == torch.cuda.get_device_name(0)
        assert len(paperlib.solve(run.model(), "a=1, a=?")) == 1
