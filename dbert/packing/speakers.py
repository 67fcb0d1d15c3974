"""Describes who says each turn of a context, and who replies, as rows of the model's table of speakers.

A speaker is an integer, which says only whether two turns of a dialogue have the same one, unless it is a role's.
"""

import zlib
from collections.abc import Mapping

import numpy as np

from dbert.packing.indices import mask_of, offsets_of

SPEAKER_FEATURES = 4  # of a turn: its speaker's rank, whether that speaker replies, their role, and the replier's role
NO_FEATURE, FIRST_RANK, BY_REPLIER, FIRST_ROLE = 0, 1, 9, 10  # stored models depend on these rows


def speaker_id(key: str) -> int:
    """Returns the integer for a role or a name, which is the same in every corpus, and is no speaker's number."""
    return -1 - zlib.crc32(key.encode(errors="replace"))


def alternating(turns: int) -> np.ndarray:
    """Returns the speakers of turns of which nothing is known."""
    return np.arange(turns) % 2


def speaker_features(
    speakers: np.ndarray, lengths: np.ndarray, repliers: np.ndarray, roles: Mapping[int, int]
) -> np.ndarray:
    """Returns [turns, SPEAKER_FEATURES] for contexts of these lengths, whose turns' `speakers` lie end to end.

    Speakers are ranked by how lately they spoke. `roles` has the model's number for the id of each role that it knows.
    """
    ages = np.arange(lengths.max())
    latest_first = speakers[(offsets_of(lengths)[1:, None] - 1 - ages).clip(min=0)]  # [contexts, longest]
    latest_turns = (latest_first[:, :, None] == latest_first[:, None, :]).argmax(-1)  # of each turn's speaker
    ranks = np.take_along_axis(np.cumsum(latest_turns == ages, axis=1) - 1, latest_turns, 1)
    repliers = np.repeat(repliers, lengths)
    features = np.full((len(speakers), SPEAKER_FEATURES), NO_FEATURE)
    features[:, 0] = np.minimum(FIRST_RANK + ranks[:, ::-1][mask_of(lengths)[:, ::-1]], BY_REPLIER - 1)
    features[speakers == repliers, 1] = BY_REPLIER
    for role, number in roles.items():
        features[speakers == role, 2] = FIRST_ROLE + 2 * number
        features[repliers == role, 3] = FIRST_ROLE + 2 * number + 1
    return features


def without_roles(features: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Takes the roles out of the features of the turns that `is_hidden` marks."""
    return np.where(is_hidden[:, None] & (features >= FIRST_ROLE), NO_FEATURE, features)
