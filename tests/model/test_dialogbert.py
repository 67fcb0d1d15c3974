import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from dbert import DialogBert
from dbert.errors import UserError
from dbert.model import vocabulary_loss
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from tests.model.toys import CONTEXT_TURNS, LONGEST_TURN, VARIANTS, batch_of, pack_of, random_dialogue, toy_module

NO_COPY = torch.tensor([-torch.inf])


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_padded_and_the_packed_face_have_the_same_nug_and_gradients(variant):
    module, dialogue = (
        toy_module(**VARIANTS[variant] | {"mur": 0, "duor": 0, "contrast": 0}),
        random_dialogue(8, seed=5),
    )
    input_ids = torch.zeros(7, CONTEXT_TURNS, LONGEST_TURN, dtype=torch.long)
    labels = torch.full((7, LONGEST_TURN - 1), -100)
    for row, reply in enumerate(dialogue[1:]):
        targets = reply.tokens[1:-1] if reply.is_cut else reply.tokens[1:]
        labels[row, : len(targets)] = torch.tensor(targets)
        for place, turn in enumerate(dialogue[: row + 1][-CONTEXT_TURNS:]):
            input_ids[row, place, : len(turn.tokens)] = torch.tensor(turn.tokens)
    batch = batch_of([pack_of(dialogue)], like=module)
    speaker_ids = pad_sequence(
        batch.speakers[: batch.counts.context_turns].split([1, 2, 3, 4, 4, 4, 4]), batch_first=True
    )
    losses = (
        module.model(input_ids, input_ids > 0, labels, speaker_ids=speaker_ids).loss,
        module(batch, batch.counts)["nug"],
    )
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, list(module.parameters()))] for loss in losses))


@pytest.mark.parametrize(
    ("context", "reply"),
    [((CONTEXT_TURNS + 1, 3), 3), ((2, LONGEST_TURN + 1), 3), ((2, 3), LONGEST_TURN + 1), ((3,), 3)],
)
def test_input_past_the_models_limits_is_refused(context, reply):
    input_ids = torch.ones(1, *context, dtype=torch.long)
    with pytest.raises(ValueError, match=f"up to {LONGEST_TURN} tokens"):
        toy_module().model(input_ids, input_ids, torch.ones(1, reply, dtype=torch.long))


@pytest.mark.parametrize(
    ("size", "millions"), [("tiny", [9.3, 9.2]), ("small", [29.8, 31.5]), ("base", [290.6, 331.1])]
)
def test_sizes(size, millions):
    with torch.device("meta"):
        models = [DialogBert(config_for(ModelSettings(size, form))) for form in ("improved", "paper")]
    assert [model.num_parameters() / 1e6 for model in models] == pytest.approx(millions, abs=0.1)


def test_classifying_the_orders_of_long_contexts_is_refused():
    with pytest.raises(UserError, match="--context_turns 9"):
        config_for(ModelSettings(), duor_head="classification", context_turns=9)


def test_a_pointer_that_hardly_copies_has_finite_gradients_under_fp16_autocast():
    model = toy_module(mur=0, duor=0, contrast=0).model
    model.decoder.pointer.bonuses.bias.detach()[0] += 25
    with torch.autocast("cpu", torch.float16):
        loss = model(torch.tensor([[[2, 7, 7, 3]]]), labels=torch.tensor([[7, 8, 3]])).loss
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_newer_model_is_refused(tmp_path):
    toy_module().model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": config["format_version"] + 1}))
    with pytest.raises(UserError, match="upgrade dbert"):
        DialogBert.from_pretrained(tmp_path)


# bf16 keeps 8 bits, and the logits, their gradient and the result are each rounded to it.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_the_chunked_vocabulary_loss_equals_cross_entropy(monkeypatch, dtype, tolerance):
    monkeypatch.setitem(vocabulary_loss._LOGITS_A_CHUNK, "cpu", 5 * 37)
    monkeypatch.setattr(vocabulary_loss, "_CPU_COLUMNS_A_PRODUCT", 16)
    torch.manual_seed(0)
    inputs = [(0.5 * torch.randn(shape)).to(dtype).requires_grad_() for shape in [(23, 11), (37, 11), (37,)]]
    inputs.append((3 * torch.randn(23) - 4).index_fill(0, torch.arange(8), -torch.inf).requires_grad_())
    exact, targets = [tensor.detach().double().requires_grad_() for tensor in inputs], torch.randint(37, (23,))
    actual = vocabulary_loss.summed_cross_entropy(*inputs[:3], targets, inputs[3])
    expected = -(F.linear(*exact[:3]).softmax(-1)[range(23), targets] + exact[3].exp()).log().sum()
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(0.7 * actual, inputs)],
        [expected, *torch.autograd.grad(0.7 * expected, exact)],
        rtol=tolerance,
        atol=tolerance,
        check_dtype=False,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_target_too_unlikely_for_the_type_keeps_its_loss(dtype):
    states, weight, bias = (torch.tensor(values, dtype=dtype) for values in ([[1]], [[0], [0]], [100, -100]))
    assert vocabulary_loss.summed_cross_entropy(states, weight, bias, torch.tensor([1]), NO_COPY) == 200


@pytest.mark.parametrize("gap", [3.0, 6.0, 6.5, 12.0])
def test_in_bf16_a_target_that_is_nearly_sure_keeps_its_loss_and_gradient(gap):
    states, weight, bias = (torch.tensor(values, dtype=torch.bfloat16) for values in ([[1]], [[0], [0]], [gap, 0]))
    loss = vocabulary_loss.summed_cross_entropy(states, weight, bias.requires_grad_(), torch.tensor([0]), NO_COPY)
    other = torch.tensor(-gap).sigmoid().item()
    found = [loss.item(), *torch.autograd.grad(loss, bias)[0].tolist()]
    assert found == pytest.approx([-math.log1p(-other), -other, other], rel=2**-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_padding_gives_no_nan_in_training_even_where_it_is_a_whole_context(dtype):
    module, batch = toy_module(dropout=0.1).to(dtype), batch_of([pack_of(random_dialogue(3, seed=0))])
    padded = module.model(torch.tensor([[[2, 7, 3]], [[0, 0, 0]]]), labels=torch.tensor([[7, 3], [8, 3]]))
    (padded.loss + module(batch, batch.counts)["loss"]).backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize(("width", "heads", "cause"), [(100, 3, "cannot be split"), (30, 2, "heads of an even size")])
def test_heads_that_do_not_suit_the_width_are_refused_once_that_is_final(width, heads, cause):
    settings = ModelSettings(width=width, heads=heads)
    with pytest.raises(UserError, match=cause):
        config_for(settings)


def test_the_ngram_table_starts_at_zero_and_a_stored_one_is_loaded(tmp_path):
    model = DialogBert(toy_module().model.config)
    assert not model.decoder.ngrams.weight.any()
    torch.nn.init.ones_(model.decoder.ngrams.weight)
    model.save_pretrained(tmp_path)
    assert DialogBert.from_pretrained(tmp_path).decoder.ngrams.weight.all()
