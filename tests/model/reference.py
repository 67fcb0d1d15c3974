"""DialogBERT the slow way: padded, a sample at a time, from the paper's equations. It shares no code with dbert.

The improved form departs from the paper where `improved` or a field of the config says so. In both forms each
loss is a mean, MUR's target is detached, contexts of one turn count in NUG alone, and a cut reply's [SEP] is
no target.
"""

import itertools
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass
class Sample:
    context: list[list[int]]
    reply: list[int]  # without [SEP], if it was cut
    pack: int
    dialogue: int = 0
    reply_turn: list[int] | None = None  # with [SEP]
    speakers: list[int] | None = None  # of the context, and then of the reply
    roles: dict[int, int] | None = None  # those that it is shown
    hidden_place: int | None = None
    stand_in: list[int] | None = None
    shuffle: list[int] | None = None


class Reference:
    def __init__(self, weights, config, improved):
        self.weights, self.config, self.improved = weights, config, improved

    def losses(self, samples, context_turns_by_pack):
        long = [sample for sample in samples if len(sample.context) > 1]
        losses = {
            "nug": torch.cat([self.nug(sample) for sample in samples]).mean(),
            "mur": torch.stack([self.mur(sample, context_turns_by_pack[sample.pack]) for sample in long]).mean(),
            "duor": torch.stack([self.duor(sample) for sample in long]).mean(),
        }
        return losses | ({"contrast": self.contrast(samples).mean()} if self.config.contrast_head else {})

    def contrast(self, samples):
        """InfoNCE, a term for each sample. The samples are those of a whole step."""
        replies = [self.unit("reply", self.turn_vector(sample.reply_turn)) for sample in samples]
        packs, terms = samples[-1].pack + 1, []
        for i, sample in enumerate(samples):
            near = {(sample.pack + ahead) % packs for ahead in range(8)}
            negatives = [
                replies[j]
                for j, other in enumerate(samples)
                if other.pack in near
                and other.reply_turn != sample.reply_turn
                and (other.dialogue != sample.dialogue or j == i - 1)
            ]
            context = self.unit("context", self.context_states(sample.context, sample)[-1])
            terms.append(-(14 * torch.stack([replies[i], *negatives]) @ context).log_softmax(0)[0])
        return torch.stack(terms)

    def unit(self, side, x):
        projected = x + self.linear(f"model.contrast.{side}", x)
        return projected / projected.norm()

    def nug(self, sample):
        """Eq. 4 and 5, a term for each token."""
        inputs, length = self.embed("model.decoder", sample.reply[:-1])
        if self.config.ngram_rows:
            inputs = inputs + self.padded(self.ngrams(sample.reply[:-1]), len(inputs))
        h = self.context_states(sample.context, sample)
        rows, tokens = list(h), [None] * len(h)
        for place in range(max(0, len(h) - self.config.token_turns), len(h)):
            rows += list(self.token_states(sample.context[place]) + h[place])
            tokens += sample.context[place]
        memory = self.padded(torch.stack(rows), len(rows) + 2), len(rows)
        states = self.transformer("model.decoder", inputs, range(len(inputs)), length, memory)[:length]
        head = self.norm("model.decoder.head.2", F.gelu(self.linear("model.decoder.head.0", states)))
        p = (head @ self.table("model.decoder").T + self.weights["model.decoder.vocabulary_bias"]).softmax(-1)
        if self.config.copying:
            p = torch.stack([self.mixture(p[t], states[t], sample.reply[t], rows, tokens) for t in range(length)])
        return -p[range(length), sample.reply[1:]].log()

    def ngrams(self, tokens):
        table, rows = self.weights["model.decoder.ngrams.weight"], []
        for token, last, before in zip(tokens, [0, *tokens], [0, 0, *tokens], strict=False):
            bigram, trigram = token * 36313 ^ last * 27191, token * 46337 ^ last * 57191 ^ before * 91121
            rows.append(table[bigram % len(table)] + table[trigram % len(table)])
        return torch.stack(rows)

    def mixture(self, written, state, last_token, rows, tokens):
        query = self.linear("model.decoder.pointer.query", state) / math.sqrt(len(state))
        to_write, to_go_on = self.linear("model.decoder.pointer.bonuses", state) + 3
        scores = [
            query @ row + (to_write if tokens[j] is None else to_go_on * (tokens[j - 1] == last_token))
            for j, row in enumerate(rows)
        ]
        choices = [written if token is None else torch.eye(len(written))[token].to(written) for token in tokens]
        return torch.stack(scores).softmax(0) @ torch.stack(choices)

    def mur(self, sample, turns_of_pack):
        """Eq. 6 and 7, a term for each element."""
        masked = [sample.stand_in if i == sample.hidden_place else turn for i, turn in enumerate(sample.context)]
        if self.config.mur_head == "retrieval":
            query = self.linear("model.mur.query", self.context_states(masked, sample)[sample.hidden_place])
            scores = torch.stack([query @ self.turn_vector(turn) for turn in turns_of_pack]) / math.sqrt(len(query))
            return -scores.log_softmax(0)[turns_of_pack.index(sample.context[sample.hidden_place])]
        predicted = self.linear("model.mur.converter", self.context_states(masked, sample)[sample.hidden_place])
        with torch.no_grad():
            target = self.turn_vector(sample.context[sample.hidden_place])
            if self.improved:
                vectors = torch.stack([self.turn_vector(turn) for turn in turns_of_pack])
                target = (target - vectors.mean(0)) / (vectors.std(0, correction=0) + 1e-5)
        return (predicted - target) ** 2

    def duor(self, sample):
        """Eq. 8-11."""
        h, n = self.context_states([sample.context[place] for place in sample.shuffle]), len(sample.context)
        if self.config.duor_head == "classification":
            classes = [order for turns in range(1, n + 1) for order in itertools.permutations(range(turns))]
            return -self.linear("model.duor.classifier", h.mean(0)).log_softmax(0)[classes.index(tuple(sample.shuffle))]
        w = self.weights["model.duor.projection.weight"]
        scores = torch.stack([sum((w @ h[i]) @ h[j] for j in range(n)) / n for i in range(n)])
        if self.improved:
            scores = scores / math.sqrt(self.config.hidden_size)
        predicted = scores.softmax(0)
        gold = torch.tensor([(place + 1) / n for place in sample.shuffle], dtype=h.dtype).softmax(0)
        return (predicted * (predicted / gold).log()).sum()

    def token_states(self, turn):
        """Eq. 1 and 2."""
        inputs, length = self.embed("model.utterance_encoder", turn)
        return self.transformer("model.utterance_encoder", inputs, range(len(inputs)), length)[:length]

    def turn_vector(self, turn):
        return self.token_states(turn).mean(0) if self.improved else self.token_states(turn)[0]

    def speakers(self, sample):
        table, (*speakers, replier) = self.weights["model.context_encoder.speakers.weight"], sample.speakers
        by_recency = list(dict.fromkeys(reversed(speakers)))
        for speaker in speakers:
            rows = [1 + by_recency.index(speaker), *[9] * (speaker == replier)]
            rows += [
                10 + 2 * sample.roles[who] + side for side, who in enumerate((speaker, replier)) if who in sample.roles
            ]
            yield table[rows].sum(0)

    def context_states(self, context, sample=None):
        """Eq. 3, with the speakers of the sample."""
        n, longest = len(context), self.config.context_turns
        vectors = torch.stack([self.turn_vector(turn) for turn in context])
        if sample and self.config.speakers:
            vectors = vectors + torch.stack(list(self.speakers(sample)))
        inputs = self.padded(vectors, longest)
        positions = [*(reversed(range(n)) if self.improved else range(n)), *range(n, longest)]
        return self.transformer("model.context_encoder", inputs, positions, n)[:n]

    def transformer(self, network, inputs, positions, length, memory=None):
        name = f"{network}.transformer"
        x = self.norm(f"{name}.input_norm", inputs + self.weights[f"{name}.positions.weight"][list(positions)])
        layers = self.config.context_layers if network == "model.context_encoder" else None
        for index in range(layers or self.config.num_hidden_layers):
            layer = f"{name}.layers.{index}"
            x = self.residual(f"{layer}.self_attention", self.self_attention, x, length, memory is not None, positions)
            if memory is not None:
                x = self.residual(f"{layer}.cross_attention", self.cross_attention, x, *memory)
            x = self.residual(f"{layer}.feed_forward", self.feed_forward, x)
        return self.norm(f"{name}.output_norm", x) if self.improved else x

    def residual(self, name, branch, x, *rest):
        if self.improved:
            return x + branch(name, self.norm(f"{name}.norm", x), *rest)
        return self.norm(f"{name}.norm", x + branch(name, x, *rest))

    def self_attention(self, name, x, length, causal, positions):
        allowed = (torch.arange(len(x)) < length).expand(len(x), -1)
        q, k, v = self.linear(f"{name}.query_key_value", x).chunk(3, -1)
        return self.attention(name, q, k, v, allowed.tril() if causal else allowed, positions)

    def cross_attention(self, name, x, memory, length):
        k, v = self.linear(f"{name}.key_value", memory).chunk(2, -1)
        return self.attention(name, self.linear(f"{name}.query", x), k, v, torch.arange(len(memory)) < length)

    def attention(self, name, q, k, v, allowed, positions=None):
        q, k, v = (x.chunk(self.config.num_attention_heads, -1) for x in (q, k, v))
        if self.config.qk_norm:
            q, k = ([self.standardised(head, 1e-5) for head in x] for x in (q, k))
        if self.config.rotary and positions:
            q, k = ([self.rotated(head, positions) for head in x] for x in (q, k))
        heads = zip(q, k, v, strict=True)
        outputs = [
            (q @ k.T / math.sqrt(q.shape[-1])).masked_fill(~allowed, -math.inf).softmax(-1) @ v for q, k, v in heads
        ]
        return self.linear(f"{name}.output", torch.cat(outputs, -1))

    def rotated(self, head, positions):
        """As complex numbers, whose real parts are the head's first half."""
        numbers = torch.complex(*head.chunk(2, -1))
        speeds = [100 ** (-i / numbers.shape[1]) for i in range(numbers.shape[1])]
        numbers = numbers * torch.tensor([[1j * at * speed for speed in speeds] for at in positions]).exp()
        return torch.cat([numbers.real, numbers.imag], -1)

    def feed_forward(self, name, x):
        wide = self.linear(f"{name}.widen", x)
        return self.linear(
            f"{name}.narrow", wide.clamp(min=0) ** 2 if self.config.activation == "relu2" else F.gelu(wide)
        )

    def embed(self, network, tokens):
        padded = tokens + [0] * (self.config.max_turn_tokens - len(tokens))
        return self.table(network)[padded], len(tokens)

    def table(self, network):
        owner = "model.utterance_encoder" if self.config.tie_word_embeddings else network
        return self.weights[f"{owner}.tokens.weight"]

    def padded(self, rows, length):
        return F.pad(rows, (0, 0, 0, length - len(rows)))

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name, x):
        return self.standardised(x, 1e-12) * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def standardised(self, x, eps):
        return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + eps).sqrt()
