"""DialogBERT the slow way: padded, a sample at a time, from the paper's equations. It shares no code with dbert.

The improved form departs from the paper in five places, each marked `improved`. In both forms each loss is a mean,
MUR's target is detached, contexts of one turn count in NUG alone, and a cut reply's [SEP] is no target.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass
class Sample:
    context: list[list[int]]
    reply: list[int]  # without [SEP], if it was cut
    pack: int
    hidden_place: int | None = None
    stand_in: list[int] | None = None
    shuffle: list[int] | None = None


class Reference:
    def __init__(self, weights, config, improved):
        self.weights, self.config, self.improved = weights, config, improved

    def losses(self, samples, context_turns_by_pack):
        long = [sample for sample in samples if len(sample.context) > 1]
        return {
            "nug": torch.cat([self.nug(sample) for sample in samples]).mean(),
            "mur": torch.stack([self.mur(sample, context_turns_by_pack[sample.pack]) for sample in long]).mean(),
            "duor": torch.stack([self.duor(sample) for sample in long]).mean(),
        }

    def nug(self, sample):
        """Eq. 4 and 5, a term for each token."""
        inputs, length = self.embed("model.decoder", sample.reply[:-1])
        memory = self.padded(self.context_states(sample.context), self.config.context_turns), len(sample.context)
        states = self.transformer("model.decoder", inputs, range(len(inputs)), length, memory)[:length]
        states = self.norm("model.decoder.head.2", F.gelu(self.linear("model.decoder.head.0", states)))
        logits = states @ self.weights["model.decoder.tokens.weight"].T + self.weights["model.decoder.vocabulary_bias"]
        return -logits.log_softmax(-1)[range(length), sample.reply[1:]]

    def mur(self, sample, turns_of_pack):
        """Eq. 6 and 7, a term for each element."""
        masked = [sample.stand_in if i == sample.hidden_place else turn for i, turn in enumerate(sample.context)]
        predicted = self.linear("model.mur.converter", self.context_states(masked)[sample.hidden_place])
        with torch.no_grad():
            target = self.turn_vector(sample.context[sample.hidden_place])
            if self.improved:
                vectors = torch.stack([self.turn_vector(turn) for turn in turns_of_pack])
                target = (target - vectors.mean(0)) / (vectors.std(0, correction=0) + 1e-5)
        return (predicted - target) ** 2

    def duor(self, sample):
        """Eq. 8-11."""
        h, n = self.context_states([sample.context[place] for place in sample.shuffle]), len(sample.context)
        w = self.weights["model.duor.projection.weight"]
        scores = torch.stack([sum((w @ h[i]) @ h[j] for j in range(n)) / n for i in range(n)])
        if self.improved:
            scores = scores / math.sqrt(self.config.hidden_size)
        predicted = scores.softmax(0)
        gold = torch.tensor([(place + 1) / n for place in sample.shuffle], dtype=h.dtype).softmax(0)
        return (predicted * (predicted / gold).log()).sum()

    def turn_vector(self, turn):
        """Eq. 1 and 2."""
        inputs, length = self.embed("model.utterance_encoder", turn)
        states = self.transformer("model.utterance_encoder", inputs, range(len(inputs)), length)
        return states[:length].mean(0) if self.improved else states[0]

    def context_states(self, context):
        """Eq. 3."""
        n, longest = len(context), self.config.context_turns
        inputs = self.padded(torch.stack([self.turn_vector(turn) for turn in context]), longest)
        positions = [*(reversed(range(n)) if self.improved else range(n)), *range(n, longest)]
        return self.transformer("model.context_encoder", inputs, positions, n)[:n]

    def transformer(self, network, inputs, positions, length, memory=None):
        name = f"{network}.transformer"
        x = self.norm(f"{name}.input_norm", inputs + self.weights[f"{name}.positions.weight"][list(positions)])
        for index in range(self.config.num_hidden_layers):
            layer = f"{name}.layers.{index}"
            x = self.residual(f"{layer}.self_attention", self.self_attention, x, length, memory is not None)
            if memory is not None:
                x = self.residual(f"{layer}.cross_attention", self.cross_attention, x, *memory)
            x = self.residual(f"{layer}.feed_forward", self.feed_forward, x)
        return self.norm(f"{name}.output_norm", x) if self.improved else x

    def residual(self, name, branch, x, *rest):
        if self.improved:
            return x + branch(name, self.norm(f"{name}.norm", x), *rest)
        return self.norm(f"{name}.norm", x + branch(name, x, *rest))

    def self_attention(self, name, x, length, causal):
        allowed = (torch.arange(len(x)) < length).expand(len(x), -1)
        q, k, v = self.linear(f"{name}.query_key_value", x).chunk(3, -1)
        return self.attention(name, q, k, v, allowed.tril() if causal else allowed)

    def cross_attention(self, name, x, memory, length):
        k, v = self.linear(f"{name}.key_value", memory).chunk(2, -1)
        return self.attention(name, self.linear(f"{name}.query", x), k, v, torch.arange(len(memory)) < length)

    def attention(self, name, q, k, v, allowed):
        heads = zip(*(x.chunk(self.config.num_attention_heads, -1) for x in (q, k, v)), strict=True)
        outputs = [
            (q @ k.T / math.sqrt(q.shape[-1])).masked_fill(~allowed, -math.inf).softmax(-1) @ v for q, k, v in heads
        ]
        return self.linear(f"{name}.output", torch.cat(outputs, -1))

    def feed_forward(self, name, x):
        return self.linear(f"{name}.narrow", F.gelu(self.linear(f"{name}.widen", x)))

    def embed(self, network, tokens):
        padded = tokens + [0] * (self.config.max_turn_tokens - len(tokens))
        return self.weights[f"{network}.tokens.weight"][padded], len(tokens)

    def padded(self, rows, length):
        return F.pad(rows, (0, 0, 0, length - len(rows)))

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-12).sqrt()
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
