"""Halting as pure functions: PonderNet's distribution and loss, ACT's, and rules for stopping."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

HaltRule = Callable[..., Tensor]
"""Takes λ_1 … λ_n of the rows still running, (rows, n); returns which halt now, (rows,) bool.

Further parameters named `state`, `previous` or `probabilities` get h_n, h_{n-1} and the current
answer's probabilities, (rows, answer length, vocabulary).
"""

ACT_SLACK = 0.01  # Graves's ε


def log_halting_distribution(logits: Tensor) -> Tensor:
    """log p_n = log λ_n + Σ_{j<n} log(1 − λ_j), with λ_N forced to 1.  (batch, N) -> (batch, N)"""
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError("the halting logits must be a tensor of shape (batch, N), with N ≥ 1")
    free = logits[:, :-1].to(torch.promote_types(logits.dtype, torch.float32))
    halts_now = F.pad(F.logsigmoid(free), (0, 1))
    still_running = F.pad(F.logsigmoid(-free).cumsum(dim=1), (1, 0))
    return halts_now + still_running


def halting_distribution(logits: Tensor) -> Tensor:
    """p_n, the chance of halting first at step n, from the logits of λ_n. Rows sum to 1."""
    return log_halting_distribution(logits).exp()


def log_prior(n_steps: int, lambda_p: float, device: torch.device | None = None) -> Tensor:
    """Equation 3: P_G(n) = λ_p (1 − λ_p)^(n−1), truncated at N and renormalised; as a logarithm."""
    if not 0 < lambda_p < 1:
        raise ValueError(f"lambda_p must lie strictly between 0 and 1, not {lambda_p}")
    return (torch.arange(n_steps, device=device) * math.log1p(-lambda_p)).log_softmax(dim=0)


def halting_kl(logits: Tensor, lambda_p: float = 0.25) -> Tensor:
    """KL(P ‖ P_G) in nats.  (batch, N) -> (batch,)"""
    log_p = log_halting_distribution(logits)
    log_ratio = log_p - log_prior(log_p.shape[1], lambda_p, log_p.device)
    return (log_p.exp() * log_ratio.nan_to_num(nan=math.nan)).sum(dim=1)  # 0 · log 0 = 0


def linear_penalty(logits: Tensor, lambda_p: float = 0.25) -> Tensor:
    """Σ_n g_n (log g_n − p_n) for the unnormalised prior g: `KLDivLoss` given p, not log p."""
    p = halting_distribution(logits)
    prior = lambda_p * (1 - lambda_p) ** torch.arange(p.shape[1], device=p.device)
    return (prior * (prior.log() - p)).sum(dim=1)


REGULARISERS = {"kl": halting_kl, "linear": linear_penalty}


def ponder_loss(
    step_losses: Tensor, logits: Tensor, beta: float, lambda_p: float, regulariser: str = "kl"
) -> Tensor:
    """Equation 2 for each example: Σ_n p_n L(y, y_n) + β KL(P ‖ P_G).  (batch, N) -> (batch,)"""
    reconstruction = (halting_distribution(logits) * step_losses).sum(dim=1)
    return reconstruction + beta * REGULARISERS[regulariser](logits, lambda_p)


def expected_step(logits: Tensor) -> Tensor:
    """Σ_n n p_n.  (batch, N) -> (batch,)"""
    p = halting_distribution(logits)
    return (p * _steps(p)).sum(dim=1)


def _steps(like: Tensor) -> Tensor:
    return torch.arange(1, like.shape[1] + 1, device=like.device)


def act_weights(logits: Tensor) -> Tensor:
    """ACT (Graves, 2016): step n weighs λ_n until the sum passes 1 − ε, and then the remainder."""
    lambdas = logits.float().sigmoid()
    before = lambdas.cumsum(dim=1) - lambdas
    steps, last = _steps(lambdas), halting_step(logits, accumulated())[:, None]
    return torch.where(steps < last, lambdas, (1 - before) * (steps == last))


def act_answers(answers: Tensor, logits: Tensor) -> Tensor:
    """ACT's answer if it stops by each step: the weighted mean of the logits y_1 … y_n."""
    weights = act_weights(logits)[..., None, None]
    return (weights * answers).cumsum(dim=1) + (1 - weights.cumsum(dim=1)) * answers


def act_loss(step_losses: Tensor, logits: Tensor, tau: float) -> Tensor:
    """The loss of the last of `act_answers`, plus τ (steps taken + remainder).  -> (batch,)"""
    last = halting_step(logits, accumulated())
    return step_losses[:, -1] + tau * (
        last + act_weights(logits).gather(1, last[:, None] - 1)[:, 0]
    )


def accumulated() -> HaltRule:
    """ACT's rule: halt once λ_1 + … + λ_n reaches 1 − ε."""
    return lambda lambdas: lambdas.sum(dim=1) >= 1 - ACT_SLACK


def default_rule(method: str) -> HaltRule:
    return accumulated() if method == "act" else cumulative()


def cumulative(threshold: float = 0.5) -> HaltRule:
    """Halt at the first step where p_1 + … + p_n exceeds `threshold`: PALBERT's Q-exit."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"the threshold must lie between 0 and 1, not {threshold}")
    return lambda lambdas: 1 - (1 - lambdas).prod(dim=1) > threshold


def sampled(seed: int = 0) -> HaltRule:
    """Halt at step n with chance λ_n, so that halting steps follow P."""
    generator = torch.Generator().manual_seed(int(seed))
    return lambda lambdas: (
        torch.rand(len(lambdas), generator=generator).to(lambdas.device) < lambdas[:, -1]
    )


def fixed(step: int) -> HaltRule:
    """Halt at `step`, whatever λ says."""
    return lambda lambdas: lambdas.new_full((len(lambdas),), lambdas.shape[1] >= step).bool()


def confident(threshold: float = 0.9) -> HaltRule:
    """Halt once the whole answer has at least this probability. It needs no halting unit."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"the threshold must lie between 0 and 1, not {threshold}")
    return lambda _, probabilities: probabilities.amax(dim=2).prod(dim=1) >= threshold


def converged(tolerance: float = 0.2) -> HaltRule:
    """Halt once a step changes the normalised state by less than this share of its length."""
    if not tolerance >= 0:
        raise ValueError(f"the tolerance must be at least 0, not {tolerance}")

    def rule(_: Tensor, state: Tensor, previous: Tensor) -> Tensor:
        now, before = (F.layer_norm(x, x.shape[2:]).flatten(1) for x in (state, previous))
        return (now - before).norm(dim=1) < tolerance * now.norm(dim=1)

    return rule


def halting_step(logits: Tensor, rule: HaltRule) -> Tensor:
    """The step, from 1, at which `rule` halts each row, given all N logits. -> (batch,)"""
    lambdas = logits.float().sigmoid()
    halts = torch.stack([rule(lambdas[:, : n + 1]) for n in range(lambdas.shape[1])], dim=1)
    halts[:, -1] = True
    return halts.int().argmax(dim=1) + 1
