"""The table of objectives agrees with the flags and the heads."""

from dbert.model.heads import HEADS
from dbert.model.objectives import OBJECTIVES
from dbert.model.settings import OBJECTIVE_FLAGS, OBJECTIVE_NAMES
from dbert.training.settings.flags import training_parser


def test_each_objective_has_a_flag_and_each_head_an_objective():
    assert tuple(OBJECTIVES) == OBJECTIVE_NAMES
    assert {training_parser().settings[flag] for flag in OBJECTIVE_FLAGS} == {float, float | None}
    assert HEADS.keys() <= OBJECTIVES.keys()
