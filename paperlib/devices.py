"""Which device to compute on, and how."""

from __future__ import annotations

import os
import re

import torch

RUNS_PER_GPU = 4  # these models leave a GPU waiting on kernel launches, so several fit


def resolve(device: str | torch.device = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N` as a device that exists here, or `ValueError`."""
    name = check_name(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() or "no"
        raise ValueError(f"device {name} is not available: PyTorch finds {found} GPU(s) here")
    return torch.device(name)


def check_name(device: str | torch.device) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name := str(device).strip().lower()):
        raise ValueError(f"unknown device {device!r}; choose from auto, cpu, cuda, cuda:N")
    return name


def slots(device: str, workers: int | None = None) -> list[str]:
    """The device of each worker: one worker a CPU core, or several a GPU over all GPUs."""
    chosen = resolve(device)
    if chosen.type == "cpu":
        return ["cpu"] * (workers or cores())
    gpus = range(torch.cuda.device_count()) if chosen.index is None else [chosen.index]
    count = workers or min(RUNS_PER_GPU * len(gpus), max(cores(), len(gpus)))
    return [f"cuda:{gpus[i % len(gpus)]}" for i in range(count)]


def cores() -> int:
    """Physical cores, as PyTorch counts them, that this process may use."""
    return min(torch.get_num_threads(), os.cpu_count() or 1)


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on GPUs that have it. On a CPU it is slower than fp32."""
    fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=fast)
