"""Models that earlier versions wrote. Theirs are random weights, and the losses those that their own version gave."""

from pathlib import Path

import pytest
import torch

from dbert import DialogBert

STORED = Path(__file__).parent / "stored"


def test_a_model_of_version_1_loads_whole_and_computes_what_it_did(tmp_path):
    model, found = DialogBert.from_pretrained(STORED / "version-1", output_loading_info=True)
    assert not any(found.values())
    model.save_pretrained(tmp_path)
    for each in (model, DialogBert.from_pretrained(tmp_path)):
        loss = each(torch.tensor([[[2, 5, 6, 3], [2, 7, 3, 0]]]), labels=torch.tensor([[8, 7, 3]])).loss
        assert loss.item() == pytest.approx(4.103230, rel=1e-6)
