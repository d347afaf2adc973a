import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from helpers import STYLES, tensors, tiny
from paperlib import inference, parse
from paperlib.config import MODELS, PAPER, SMOKE
from paperlib.experiments.speed import Stock
from paperlib.training import Trainer, outputs

each_model = pytest.mark.parametrize("kind", MODELS)
each_style = pytest.mark.parametrize("style", STYLES)


def test_the_models_differ_only_in_sharing_and_halting():
    vanilla, loop, ponder = map(tiny, MODELS)
    assert [(len(m.encoder), len(m.decoder)) for m in (vanilla, loop)] == [(6, 6), (1, 1)]
    assert set(ponder.state_dict()) ^ set(loop.state_dict()) == {"halting.weight", "halting.bias"}


@each_style
def test_vanilla_with_six_equal_layers_is_loop(style, chains):
    vanilla, loop = tiny("vanilla", style), tiny("loop", style)
    vanilla.load_state_dict(loop.state_dict(), strict=False)
    for layers, shared in ((vanilla.encoder, loop.encoder), (vanilla.decoder, loop.decoder)):
        for i in range(len(layers)):
            layers[i] = shared[0]
    batch = tensors(loop, chains.test)
    assert torch.allclose(outputs(vanilla, *batch)[0], outputs(loop, *batch)[0], atol=1e-5)


@each_model
@each_style
def test_padding_and_neighbours_change_nothing(kind, style, chains):
    model = tiny(kind, style)
    source, answers = tensors(model, chains.test)
    together = outputs(model, F.pad(source, (0, 9)), answers)
    for i in (0, 13, 35):
        with torch.no_grad():  # which also takes the fused attention kernel
            alone = outputs(model, *tensors(model, [chains.test[i]]))
        assert torch.allclose(alone[0][0], together[0][i], atol=1e-4)
        assert kind != "ponder" or torch.allclose(alone[1][0], together[1][i], atol=1e-4)


@each_model
@each_style
def test_one_step_changes_every_parameter(kind, style, chains):
    model = tiny(kind, style)
    recipe = (
        PAPER.fine_tuning
        if style in ("paper", "distance")
        else replace(SMOKE.fine_tuning, weight_decay=0)
    )
    before = {name: p.clone() for name, p in model.named_parameters()}
    trainer = Trainer(model, recipe)
    trainer.history.steps = 1
    trainer.step(*tensors(model, chains.test))
    same = [name for name, p in model.named_parameters() if torch.equal(p, before[name])]
    unused = ["decoder.0.cross_q.weight"] * (style == "modular")  # attention over one position
    assert same == unused


def test_frozen_embeddings_stay(chains):
    model = tiny("loop", "paper", frozen_embeddings=True)
    embedding, output = model.embedding.weight.clone(), model.output.weight.clone()
    Trainer(model, PAPER.fine_tuning).step(*tensors(model, chains.test))
    assert torch.equal(model.embedding.weight, embedding)
    assert not torch.equal(model.output.weight, output)


def stock_weights(ours):
    """Our post-norm weights under the names of PyTorch's layers."""
    names = {
        ".0.qkv.": ".self_attn.in_proj_",
        ".0.out.": ".self_attn.out_proj.",
        ".0.expand.": ".linear1.",
        ".0.contract.": ".linear2.",
        ".0.cross_out.": ".multihead_attn.out_proj.",
        **{f".0.norms.{i}.": f".norm{i + 1}." for i in range(3)},
    }
    state, renamed = ours.state_dict(), {}
    for part in ("weight", "bias"):
        both = [state.pop(f"decoder.0.cross_{x}.{part}") for x in ("q", "kv")]
        renamed[f"decoder.multihead_attn.in_proj_{part}"] = torch.cat(both)
    for name, tensor in state.items():
        for old, new in names.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    return renamed


@pytest.mark.parametrize(
    ("kind", "decoder"), [("loop", "restart"), ("ponder", "restart"), ("ponder", "carry")]
)
def test_our_post_norm_layers_compute_what_the_stock_layers_do(kind, decoder, chains):
    ours = tiny(kind, "paper", ponder_decoder=decoder)
    generator = torch.Generator().manual_seed(0)
    for parameter in ours.parameters():  # so that the norms' gains and biases matter too
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    stock = Stock(ours.config).eval()
    stock.load_state_dict(stock_weights(ours))
    batch = tensors(ours, chains.test)
    torch.testing.assert_close(outputs(ours, *batch), outputs(stock, *batch), atol=1e-4, rtol=0)


def test_restarts_in_one_batch_have_the_gradients_of_a_subclass_that_decodes_each_apart(chains):
    ours, passes = tiny("ponder", "paper"), []

    class Apart(type(ours)):
        def decode(self, prefix, memories):
            passes.append(len(memories))
            return super().decode(prefix, memories)

    (apart := Apart(ours.config).eval()).load_state_dict(ours.state_dict())
    gradients = []
    for model in (ours, apart):
        logits, halts = outputs(model, *tensors(model, chains.test))
        loss = (logits.square().mean(dim=(2, 3)) * halts).mean()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    assert passes == [1, 2, 3, 4, 5, 6]
    torch.testing.assert_close(*gradients)


def test_branch_scale_multiplies_only_the_weights_that_end_a_branch():
    usual, scaled = (tiny("vanilla", "paper", branch_scale=x).state_dict() for x in (1, 0.25))
    for name, weight in usual.items():
        ends = name.split(".")[-2] in ("out", "contract", "cross_out")
        assert torch.equal(scaled[name], weight * (0.25 if ends else 1)), name


@pytest.mark.parametrize("equal_keys", [False, True])
def test_the_encoders_queries_and_keys_start_scaled_or_equal_and_nothing_else_moves(equal_keys):
    usual = tiny("vanilla", "paper").state_dict()
    changed = tiny("vanilla", "paper", attention_scale=2, equal_keys=equal_keys).state_dict()
    for name, weight in usual.items():
        if name.startswith("encoder") and ".qkv." in name:
            queries, keys, values = weight.chunk(3)
            weight = torch.cat([2 * queries, 2 * (queries if equal_keys else keys), values])
        assert torch.equal(changed[name], weight), name


def test_matching_is_high_only_where_a_head_reads_equal_letters(chains):
    def matching(**options):
        model = tiny("loop", "paper", width=64, steps=1, **options)
        return inference.matching(model, chains.test)

    assert (
        matching() < 0.15
        and matching(equal_keys=True, attention_scale=0.5, embedding_spread=4) > 0.25
    )


def test_matching_of_even_attention_is_the_share_of_equal_letters():
    model = tiny("loop", "paper", attention_scale=0)
    twice, thrice = parse("a=1, a=?"), parse("a=1, b=a+2, a=?")  # of 8 and 14 tokens
    assert inference.matching(model, [twice]) == pytest.approx(1 / 8)
    assert inference.matching(model, [thrice]) == pytest.approx(2 / 14)
    assert math.isnan(inference.matching(model, [parse("1+2=")]))
