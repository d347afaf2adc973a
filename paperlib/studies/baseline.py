"""What one would write without paperlib: the same models from PyTorch's stock layers."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib import halting, tokens
from paperlib.config import ModelConfig, Recipe
from paperlib.positions import sinusoids
from paperlib.problems import Problem
from paperlib.training import losses

INFERENCE_BATCH = 256


class Stock(nn.Module):
    """Loop or Ponder with the width, depth, dropout and decoder passes of `config`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        sizes = (config.width, config.heads, config.feed_forward, config.dropout)
        self.embedding = nn.Embedding(len(config.vocabulary), config.width)
        self.encoder = nn.TransformerEncoderLayer(*sizes, batch_first=True)
        self.decoder = nn.TransformerDecoderLayer(*sizes, batch_first=True)
        self.output = nn.Linear(config.width, len(config.vocabulary))
        if config.kind == "ponder":
            self.halting = nn.Linear(config.width, 1)
        self.positions: Tensor
        self.register_buffer("positions", sinusoids(64, config.width, torch.device("cpu")), False)

    def embed(self, x: Tensor) -> Tensor:
        x = self.embedding(x) + self.positions[: x.shape[1]]
        return F.dropout(x, self.config.dropout, self.training)

    def encode(self, source: Tensor) -> list[Tensor]:
        states, padding = [self.embed(source)], source == tokens.PAD
        for _ in range(self.config.steps):
            states.append(self.encoder(states[-1], src_key_padding_mask=padding))
        return states[1:]

    def read_by(self, states: list[Tensor]) -> list[Tensor]:
        """The encoder state that each decoder pass reads."""
        carries = self.config.kind == "ponder" and self.config.ponder_decoder == "carry"
        return states if carries else states[-1:] * len(states)

    def decode(self, prefix: Tensor, states: list[Tensor], padding: Tensor) -> list[Tensor]:
        """The decoder's state after each pass."""
        causal = nn.Transformer.generate_square_subsequent_mask(prefix.shape[1], prefix.device)
        passes = [self.embed(prefix)]
        for state in self.read_by(states):
            passes.append(
                self.decoder(
                    passes[-1], state, causal, memory_key_padding_mask=padding, tgt_is_causal=True
                )
            )
        return passes[1:]

    def halting_logits(self, states: list[Tensor]) -> Tensor:
        return torch.cat([self.halting(state[:, 0]) for state in states], dim=1)

    def forward(self, source: Tensor, prefix: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        states, padding = self.encode(source), source == tokens.PAD
        if self.config.kind == "loop":
            return self.output(self.decode(prefix, states, padding)[-1])
        if self.config.ponder_decoder == "carry":
            y = self.decode(prefix, states, padding)
        else:
            y = [self.decode(prefix, states[: n + 1], padding)[-1] for n in range(len(states))]
        return self.output(torch.stack(y, dim=1)), self.halting_logits(states)


def train_step(
    model: Stock, optimiser: torch.optim.Optimizer, source: Tensor, answers: Tensor, recipe: Recipe
) -> None:
    """One eager fp32 update of a stock Ponder."""
    logits, halts = model(source, F.pad(answers[:, :-1], (1, 0), value=tokens.CLS))
    optimiser.zero_grad()
    losses(logits, halts, answers, recipe).mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
    optimiser.step()


@torch.no_grad()
def answer(model: Stock, problems: Sequence[Problem], steps: Sequence[int]) -> list[int | None]:
    """Padded batches, all N encoder steps, then greedy decoding of the chosen step alone.

    The halting rule is computed, but rows halt at the given `steps`, so that an untrained
    baseline decodes exactly as many passes as the trained model that it is timed against.
    """
    model.eval()
    answers: list[int | None] = []
    for start in range(0, len(problems), INFERENCE_BATCH):
        batch = slice(start, start + INFERENCE_BATCH)
        source = tokens.encode([tokens.spell(problem) for problem in problems[batch]])
        states, chosen = model.encode(source), torch.tensor(steps[batch])
        halting.halting_step(model.halting_logits(states), halting.cumulative())
        written = torch.full((len(source), 1 + model.config.answer_length), tokens.CLS)
        for step in chosen.unique().tolist():
            rows = chosen == step
            own, padding = [state[rows] for state in states[:step]], source[rows] == tokens.PAD
            for i in range(1, written.shape[1]):
                y = model.decode(written[rows, :i], own, padding)[-1]
                written[rows, i] = model.output(y[:, -1]).argmax(dim=-1)
        answers += tokens.decode(written[:, 1:])
    return answers
