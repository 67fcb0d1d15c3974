"""The model and its processor, as users of transformers know them."""

import copy

import pytest
import torch
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoProcessor, Trainer, TrainingArguments

from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.evaluation.perplexity import scorer
from dbert.packing.samples import Samples
from dbert.storage import Location
from tests.harness import prepared
from tests.inference.toys import TOKENIZER, random_contexts
from tests.model.toys import CONTEXT_TURNS, LONGEST_TURN

CONTEXTS = random_contexts(12)


def test_the_processor_gives_the_model_what_prepare_does(responder, tmp_path):
    dialogues = [[*turns, "Tea [SEP] 😀 你好", " soups "] for turns in random_contexts(30)]
    data, limits = Location(str(tmp_path)), {"max_turn_tokens": LONGEST_TURN, "context_turns": CONTEXT_TURNS}
    prepared(dialogues, data, TOKENIZER, split="test", **limits)
    split = Split.open(data, "test")
    packs = list(split.packs())
    packed = Samples.of(packs, CONTEXT_TURNS)
    losses, tokens = scorer(responder.model)(packed), torch.from_numpy(packed.reply_lengths)

    samples = [(sample.context, sample.reply) for sample in text_samples(split, packs)]
    inputs = responder.processor(*zip(*samples, strict=True))
    assert (inputs.labels != -100).sum(1).tolist() == tokens.tolist()
    assert responder.model(**inputs).loss.item() == pytest.approx((losses.sum() / tokens.sum()).item(), rel=1e-5)
    scores = [responder.score(context, ["tea", reply], truncate=True)[1] for context, reply in samples]
    assert scores == pytest.approx((-losses / tokens).tolist(), abs=1e-4)


def test_the_auto_classes_load_what_was_saved(responder, model_folder):
    inputs = (processor := AutoProcessor.from_pretrained(model_folder))(CONTEXTS)
    model = AutoModelForSeq2SeqLM.from_pretrained(model_folder)
    assert processor.batch_decode(model.generate(**inputs)) == responder.reply(CONTEXTS)

    encoder, report = AutoModel.from_pretrained(model_folder, output_loading_info=True)
    assert not any(report.values())
    vectors = encoder(**inputs)
    torch.testing.assert_close(encoder.embed(**inputs), torch.from_numpy(responder.embed(CONTEXTS)))
    alone = encoder(**processor([CONTEXTS[3][-1]])).turn_vectors[0, 0]
    torch.testing.assert_close(vectors.turn_vectors[3][vectors.turn_mask[3]][-1], alone)


def test_generate_stops_at_the_length_of_a_turn_whatever_is_asked(responder):
    tokens = responder.model.generate(**responder.processor(CONTEXTS), max_new_tokens=500, eos_token_id=0)
    assert tokens.shape[1] == LONGEST_TURN - 1


@pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:.gradient_checkpointing. is deprecated")
def test_trainer_takes_the_same_step_however_it_saves_memory(responder, tmp_path):
    def stepped(parts, **others):
        options = {"per_device_train_batch_size": 12 // parts, "gradient_accumulation_steps": parts, "optim": "sgd"}
        options |= others
        arguments = TrainingArguments(
            tmp_path, max_steps=1, learning_rate=0.1, max_grad_norm=0, use_cpu=True, **options
        )
        model, samples = copy.deepcopy(responder.model), [["tea", *turns] for turns in CONTEXTS]
        Trainer(model, arguments, data_collator=responder.processor.collate, train_dataset=samples).train()
        return model.decoder.vocabulary_bias - responder.model.decoder.vocabulary_bias

    whole = stepped(1)
    assert whole.abs().max() > 1e-3
    torch.testing.assert_close(stepped(3, gradient_checkpointing=True), whole)
    assert 0 < (stepped(1, label_smoothing_factor=0.1) - whole).norm() < whole.norm() / 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tea"], "a context is a list of strings"),
        ([[]], "no contexts"),
        ([[["tea"], [" "]]], "not empty"),
        ([[["tea", None]]], "a turn is a string"),
        ([[["tea"]], ["yes", "no"]], "1 contexts and 2 replies"),
        ([[["tea"]], [""]], "a reply is empty"),
        ([[["tea"]], None, "pt", "max_length"], "always pads"),
    ],
)
def test_the_processor_names_what_is_wrong(responder, arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        responder.processor(*arguments)
