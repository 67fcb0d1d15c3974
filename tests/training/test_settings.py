import pytest

from dbert.training.settings.flags import training_parser
from dbert.training.settings.settings import read_request
from tests.harness import refusal

OFFERED_FLAGS = """
    recipe data out init ds_config seed validate_packs lr_by_size local_rank epochs steps batch lr warmup
    log_every validate_every save_every save_minutes keep max_skipped_steps hang_minutes
    dry_run activation_checkpointing apex sample_replies model.size model.form model.dropout
    model.context_layers model.token_turns model.copying model.shared_embeddings model.attention_dropout
    objectives.nug objectives.mur objectives.duor objectives.form objectives.mur_task objectives.duor_task
    optimizer.betas optimizer.eps optimizer.weight_decay optimizer.clip
"""


def test_every_flag_that_was_offered_still_exists():
    assert {f"--{name}" for name in OFFERED_FLAGS.split()} <= training_parser()._option_string_actions.keys()


def test_without_flags_it_is_the_demo():
    settings = read_request(["--local_rank=0"]).settings
    assert (settings.recipe, settings.data, settings.out.url) == ("demo", [], "runs/demo")


@pytest.mark.parametrize(
    ("flags", "weight"),
    [
        ("--recipe weibo", 0.3),
        ("--model.form paper", 0),
        ("--recipe paper-multiwoz --model.form improved", 0),
        ("--model.form paper --objectives.contrast 1", 1),
    ],
)
def test_the_contrastive_objective_is_on_except_as_in_the_paper(flags, weight):
    assert read_request([*flags.split(), "--data=d"]).settings.objectives.contrast == weight


def test_weibo_starts_from_random_weights_and_the_papers_recipe_from_bert():
    ours, papers = (read_request(["--recipe", name, "--data", "d"]).settings for name in ("weibo", "paper-weibo"))
    assert (ours.init, papers.init, papers.model.form) == (None, "bert-base-chinese", "paper")


@pytest.mark.parametrize("corpus", ["weibo", "dailydialog", "multiwoz"])
def test_the_papers_recipes_have_its_form_and_settings(corpus):
    settings = read_request([f"--recipe=paper-{corpus}", "--data=d"]).settings
    model = settings.model
    assert (model.form, settings.objectives.form, model.size) == (
        "paper",
        "paper",
        "base" if corpus == "weibo" else "small",
    )
    assert (model.token_turns, model.copying, model.shared_embeddings, model.attention_dropout) == (
        0,
        False,
        False,
        0.1,
    )
    assert (settings.schedule.lr, settings.schedule.warmup) == (5e-5, 5000)
    assert (settings.optimizer.name, model.block, model.context_layers) == ("adamw", "bert", None)
    assert (settings.schedule.decay, model.dropout) == (1, 0.1)


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("--model.size large", (24, 1024, 16, 12)),
        ("--model.size small --model.layers 5", (5, 256, 2, 3)),
        ("--model.width 512", (2, 512, 8, 1)),
        ("--model.width 200", (2, 200, 2, 1)),
        ("--model.width 48 --model.block bert", (2, 48, 1, None)),
        ("--model.size base --model.heads 6", (12, 768, 6, 6)),
    ],
)
def test_any_part_of_the_shape_can_be_given_and_the_rest_follows(flags, shape):
    model = read_request(flags.split()).settings.model
    assert (model.layers, model.width, model.heads, model.context_layers) == shape


def test_flags_override_the_recipe_and_leave_the_rest_of_it(tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("data: d\nepochs: 2\nlr: 3e-4\nmodel: {size: base, form: paper}\nobjectives.mur: 0\n")
    settings = read_request(["--recipe", str(recipe), "--steps", "5", "--model.size=tiny"]).settings
    assert (settings.schedule.epochs, settings.schedule.steps, settings.schedule.lr) == (None, 5, 3e-4)
    assert (settings.model.size, settings.model.form, settings.objectives.form) == ("tiny", "paper", "paper")
    assert (settings.objectives.weights, settings.out.url) == ({"nug": 1.0, "duor": 1.0}, "runs/mine")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--epoch 1", "did you mean --epochs?"),
        ("--model.sise=tiny", "did you mean --model.size?"),
        ("--model.size huge", "model.size"),
        ("--recipe wiebo", "did you mean weibo?"),
        ("--recipe weibo", "needs --data"),
        ("--epochs 1 --steps 2", "give one"),
        ("--batch 0", "--batch must be above 0"),
        ("--lr nan", "--lr"),
        ("--save_every 0", "--save_every"),
        ("--warmup -1", "--warmup"),
        ("--decay 100", "--decay 100 is not a share"),
        ("--shuffle_steps 0", "--shuffle_steps"),
        ("--optimizer.name sgd", "muon or adamw"),
        ("--model.layers 0", "--model.layers must be above 0"),
        ("--model.ngram_rows -1", "--model.ngram_rows"),
        ("--seed -1", "--seed"),
        ("--model.dropout 1", "--model.dropout"),
        ("--model.attention_dropout 1", "--model.attention_dropout"),
        ("--model.context_layers 0", "--model.context_layers must be above 0"),
        ("--model.token_turns -1", "--model.token_turns"),
        ("--model.token_turns 0 --model.copying true", "needs tokens to copy"),
        ("--model.form paper --model.copying true", "needs tokens to copy"),
        ("--objectives.mur_task ranking", "objectives.mur_task"),
        ("--objectives.mur -1", "--objectives"),
        ("--objectives.nug 0 --objectives.mur 0 --objectives.duor 0 --objectives.contrast 0", "one of them above 0"),
    ],
)
def test_a_wrong_flag_ends_in_one_line(capsys, arguments, cause):
    assert cause in refusal(capsys, "train", *arguments.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model:\n  dropuot: 0.2", "did you mean model.dropout?"),
        ("batch: many", "batch"),
        ("batch:", "batch"),
        ("batch: [", "is not YAML"),
        ("batch = 3", "is not a recipe"),
    ],
)
def test_a_wrong_recipe_ends_in_one_line(capsys, tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    line = refusal(capsys, "train", "--recipe", tmp_path / "mine.yaml", "--data", "d")
    assert "mine.yaml" in line
    assert cause in line
