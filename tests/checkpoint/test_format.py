import pytest
import safetensors.torch
import torch

from dbert.checkpoint.format import write_rank_file
from dbert.checkpoint.tensor_files import as_safetensors
from dbert.errors import UserError
from dbert.storage import Location


@pytest.mark.parametrize("count", range(5))
def test_the_library_reads_what_we_write(count):
    grid = torch.arange(105.0).reshape(3, 5, 7)
    tensors = dict([("a/weight", grid), ("strided", grid.mT[1:]), ("scalar", grid.sum()), ("名", grid[0, 0])][:count])
    torch.testing.assert_close(safetensors.torch.load(as_safetensors(tensors)), tensors, rtol=0, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", [0, 777, -1])
def test_one_value_that_is_not_finite_stops_a_save(tmp_path, value, place):
    moment = torch.ones(100_003)
    moment[place] = value
    with pytest.raises(UserError, match="head/exp_avg is not finite"):
        write_rank_file(Location(str(tmp_path)), 0, {"head": {"weight": torch.ones(3), "exp_avg": moment}})
    assert not list(tmp_path.iterdir())
