"""However ZeRO cuts the matrices, Muon does what it does in one plain process."""

import pytest
import torch

from dbert.training.settings.settings import read_request
from dbert.training.zero.muon import orthogonalise
from tests.data.test_mixture import mixture
from tests.harness import as_arguments, ds_config, the_error
from tests.jobs import saved, train
from tests.training.plain_muon import train_plainly

# At this width, no matrix fills its aligned room, and ZeRO-3 pads each on three ranks.
SHAPE = {"model__width": 20, "model__heads": 2, "model__layers": 2, "model__ngram_rows": 61}
# Adam would turn a gradient that is all rounding, as that of a key's bias is, into a whole step.
OPTIMIZER = {"optimizer__clip": 0.1, "optimizer__weight_decay": 0.5, "optimizer__eps": 1e-5}
OPTIMIZER |= {"optimizer__ngram_rate": 2, "optimizer__ngram_decay": 9}
OPTIMIZER |= {"optimizer__matrix_rate": 2, "optimizer__embedding_rate": 5}
RUN = {"steps": 4, "batch": 400, "lr": 3e-3, "model__dropout": 0, "sample_replies": False} | SHAPE | OPTIMIZER
CUTS = {
    "offload": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "reordered": {"stage": 2, "offload_optimizer": {"device": "cpu"}, "round_robin_gradients": True},
    "sub-groups": {"stage": 3, "sub_group_size": 3000, "offload_optimizer": {"device": "cpu"}},
}


@pytest.mark.parametrize(
    ("ranks", "zero"),
    [
        *(
            pytest.param(ranks, {"stage": stage}, id=f"{ranks}-zero{stage}")
            for ranks in (1, 2, 3)
            for stage in (1, 2, 3)
        ),
        *(pytest.param(3, zero, id=name) for name, zero in CUTS.items()),
    ],
)
def test_a_run_ends_with_the_weights_and_the_momenta_of_a_plain_muon(toy_corpora, tmp_path, ranks, zero):
    data, mix = toy_corpora[:2], (11, 89)  # every other step has two-turn dialogues alone
    train(ranks, data=data, mix=mix, out=tmp_path, ds_config=ds_config(tmp_path, zero_optimization=zero), **RUN)
    last, settings = saved(tmp_path)[0], read_request(as_arguments(RUN)).settings
    weights, momenta = train_plainly(mixture(data, mix), settings, last.manifest.model)
    stored = {name: state for file in last.manifest.files for name, state in last.read(file).items()}
    # A step moves a matrix's weights by 1e-3. Orthogonalising magnifies rounding up to 500 times.
    torch.testing.assert_close({name: state["weight"] for name, state in stored.items()}, weights, rtol=0, atol=1e-5)
    kept = {name: state["momentum"] for name, state in stored.items() if state.keys() == {"weight", "momentum"}}
    torch.testing.assert_close(kept, momenta, rtol=0, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(24, 96), (96, 24)])
def test_an_update_has_the_directions_of_its_gradient_at_one_size_whatever_its_scale(shape, dtype):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    updates = torch.stack([1e-8 * gradient, 1e8 * gradient, 0 * gradient])
    orthogonalise(updates, dtype)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    # The iteration leaves each singular value between 0.68 and 1.14.
    for update in updates[:2] / (0.2 * 96**0.5):
        torch.testing.assert_close(left.T @ update @ right.T, 0.91 * torch.eye(24), rtol=0.25, atol=0.04)
    assert not updates[2].any()


def test_a_json_that_names_adamw_gets_it_for_a_new_run_and_is_refused_for_one_of_muon(run, toy_data, tmp_path):
    config = ds_config(tmp_path, optimizer={"type": "AdamW"}, scheduler={"type": "WarmupDecayLR"})
    train(data=toy_data, out=tmp_path / "new", ds_config=config, steps=1, narrow=True)
    last = saved(tmp_path / "new")[0]
    assert (
        last.manifest.settings.items()
        >= {"optimizer.name": "adamw", "optimizer.weight_decay": 0.01, "decay": 1}.items()
    )
    assert all(
        state.keys() == {"weight", "exp_avg", "exp_avg_sq"} for state in last.read(last.manifest.files[0]).values()
    )
    assert 'makes it "Muon"' in the_error(train(status=2, data=toy_data, out=run, ds_config=config, steps=9))
