"""Compiled layers on a CPU. tests/ops/test_gpu.py has them on a GPU, with the fused attention."""

import os
import time

import pytest
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from dbert.model.pretraining import Pretraining
from dbert.training import assembly
from dbert.training.zero import compiling
from dbert.training.zero.compiling import compile_checked
from tests.harness import unless_quick
from tests.jobs import train
from tests.model.test_fit_for_a_gpu import batch_with
from tests.model.toys import VARIANTS, toy_module

PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)


@pytest.fixture(autouse=True)
def _as_in_a_new_process(tmp_path, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir())
    monkeypatch.setenv("TRITON_CACHE_DIR", "")  # so that it is restored
    monkeypatch.delenv("TRITON_CACHE_DIR")


@pytest.fixture
def use_backend(monkeypatch):
    """In place of Inductor, which takes minutes."""
    plain = torch.compile
    return lambda backend: monkeypatch.setattr(
        torch, "compile", lambda function, options, **others: plain(function, backend=backend, **others)
    )


def results(module, dialogues):
    torch.manual_seed(dialogues)
    batch = batch_with(dialogues, like=module)
    losses = module(batch, batch.counts)
    return losses, torch.autograd.grad(losses["loss"], list(module.parameters()))


def test_two_unbroken_graphs_serve_the_check_and_all_layers_and_batches(use_backend):
    use_backend(compiler := CompileCounterWithBackend("eager"))
    eager, compiled = toy_module(dropout=0.1), toy_module(dropout=0.1)
    assert compile_checked(compiled, batch_with(9))
    for dialogues in (14, 31, 20):
        torch.testing.assert_close(results(compiled, dialogues), results(eager, dialogues))
    assert compiler.frame_count == 2  # each break or recompilation would add one


@pytest.mark.parametrize(
    ("variant", "checkpoint"),
    [
        ("improved", None),
        pytest.param("paper", None, marks=pytest.mark.long),
        pytest.param("improved", Pretraining.checkpoint_selectively, marks=pytest.mark.long),
        pytest.param("improved", Pretraining.checkpoint_activations, marks=pytest.mark.long),
    ],
)
def test_inductors_layers_give_the_losses_and_gradients_of_eager_ones(tmp_path, variant, checkpoint):
    unless_quick()
    eager, compiled = (toy_module(**VARIANTS[variant], dropout=0.1) for _ in range(2))
    if checkpoint:
        checkpoint(compiled)
    assert compile_checked(compiled, batch_with(9, like=compiled))
    torch.testing.assert_close(results(compiled, 14), results(eager, 14), rtol=1e-4, atol=1e-5)  # as for the reference
    assert any((tmp_path / "dbert/compiled/fxgraph").iterdir())


@pytest.mark.long
def test_compiled_selective_checkpointing_repeats_no_large_product(use_backend):
    def products(module):
        graphs = []

        def recording(graph, inputs):
            graphs.append(graph.graph)
            return make_boxed_func(graph)

        torch.compiler.reset()
        use_backend(aot_autograd(fw_compiler=recording, partition_fn=min_cut_rematerialization_partition))
        assert compile_checked(module, batch_with(9))
        return sum(node.target in PRODUCTS for graph in graphs for node in graph.nodes)

    (selective := toy_module()).checkpoint_selectively()
    assert products(selective) == products(toy_module()) + 2  # the projections of the memory's turns and tokens


def broken(graph, inputs):
    raise RuntimeError("no C compiler")


def with_a_wrong_gradient(graph, inputs):
    def run(*arguments):
        return [1.01 * output - 0.01 * output.detach() for output in graph(*arguments)]

    return run


@pytest.mark.parametrize(
    ("backend", "cause"), [(broken, "no C compiler"), (with_a_wrong_gradient, "differs from an eager pass's by")]
)
def test_layers_that_fail_are_replaced_by_eager_ones_with_a_warning(use_backend, caplog, backend, cause):
    use_backend(backend)
    module = toy_module(dropout=0.1)
    assert not compile_checked(module, batch_with(9))
    assert "Falling back to eager layers" in caplog.text
    assert cause in caplog.text
    torch.testing.assert_close(results(module, 14), results(toy_module(dropout=0.1), 14), rtol=0, atol=0)


def test_even_in_bf16_the_check_sees_a_layer_norm_that_gets_no_gradient(monkeypatch, caplog):
    module = toy_module(width=128).bfloat16()
    bias = module.model.context_encoder.transformer.layers[0].feed_forward.norm.bias
    monkeypatch.setattr(compiling, "_compile_layers", lambda *_, **__: bias.register_hook(torch.zeros_like))
    assert not compile_checked(module, batch_with(9))
    assert "feed_forward.norm.bias differs" in caplog.text


@pytest.mark.parametrize("obstacle", ["the user's own folder", "a home that cannot be written"])
def test_the_cache_stays_where_it_is_for(obstacle, use_backend, tmp_path, monkeypatch):
    if obstacle == "the user's own folder":
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "own"))
    else:
        (tmp_path / "dbert").touch()
    before = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    use_backend(broken)
    compile_checked(toy_module(), batch_with(9))
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == before
    assert os.environ["TRITON_CACHE_DIR"] == f"{before}/triton"


def on_a_node_each():
    def slow_on_the_first(*_):
        time.sleep(os.environ["RANK"] == "0")
        print(f"rank {os.environ['RANK']} has compiled", flush=True)

    os.environ["LOCAL_RANK"], assembly.compile_checked = "0", slow_on_the_first


def test_other_nodes_wait_until_the_first_has_filled_the_cache(toy_data, tmp_path):
    output = train(2, fault=on_a_node_each, data=toy_data, out=tmp_path, steps=1, compile=True, sample_replies=False)
    assert output.index("rank 0 has compiled") < output.index("rank 1 has compiled")
