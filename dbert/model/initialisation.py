"""First weights under which each layer starts as the identity, so that a deep model bears a high rate at once."""

from torch import nn
from transformers import initialization as init

from dbert.model.layers import Attention, FeedForward
from dbert.model.networks import Decoder
from dbert.model.ngrams import NgramEmbedding

_GAIN = 3**-0.5  # over the root of a matrix's inputs, as torch's own default has it


def improve_first_weights(module: nn.Module, zero_init: bool) -> None:
    """After BERT's have been drawn. transformers' functions leave alone what was loaded from a file."""
    if isinstance(module, NgramEmbedding):
        init.zeros_(module.weight)
    elif zero_init and isinstance(module, Attention | FeedForward):
        for matrix in module.children():
            if matrix is (module.output if isinstance(module, Attention) else module.narrow):
                init.zeros_(matrix.weight)
            elif isinstance(matrix, nn.Linear):
                _keep_variance(matrix)
    elif zero_init and isinstance(module, Decoder):
        _keep_variance(module.head[0])


def _keep_variance(matrix: nn.Module) -> None:
    weight = matrix.get_parameter("weight")
    init.normal_(weight, std=_GAIN * weight.shape[1] ** -0.5)
