"""Muon the slow way, as Jordan et al. give it: one process, whole parameters, a matrix at a time."""

import torch

from dbert.checkpoint.format import Progress
from dbert.data.frequencies import reply_token_counts
from dbert.data.order import ShuffleWindow
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.model.settings import ObjectiveSettings
from dbert.training.batches import Batches
from dbert.training.settings.schedule import Schedule
from dbert.training.zero.idle import idle_without_long_contexts

_TABLES = ("speakers.weight", "tokens.weight", "positions.weight")
_MOMENTS = ("exp_avg", "exp_avg_sq")


def nearly_orthogonal(matrix):
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


def train_plainly(data, settings, config):
    """The weights and the momenta that a run with these settings should end with."""
    torch.manual_seed(settings.seed)
    module = Pretraining(
        DialogBert(DialogBertConfig.from_dict(config)), ObjectiveSettings().resolved("improved")
    ).train()
    module.model.decoder.start_from_frequencies(reply_token_counts(data))
    named, decay = dict(module.named_parameters()), settings.optimizer.weight_decay
    tables = [name for name in named if name.endswith(_TABLES)]
    ngrams = ["model.decoder.ngrams.weight"]
    others = [name for name in named if named[name].ndim == 1 or "bonuses" in name]
    momenta = {name: torch.zeros_like(named[name]) for name in named if name not in tables + ngrams + others}
    adamw = torch.optim.AdamW(
        [
            {"params": [named[name] for name in names], "weight_decay": each}
            for names, each in [(tables, decay * 2 / 3), (ngrams, settings.optimizer.ngram_decay), (others, 0)]
        ],
        betas=settings.optimizer.betas,
        eps=settings.optimizer.eps,
    )
    schedule = Schedule.plan(settings.schedule, data.totals, Progress())
    batches = Batches(data, module.model.config, settings.seed, window=ShuffleWindow(16, schedule.packs_a_step))
    were_idle = []
    for step in schedule.steps:
        (batch,), lr = batches.at(schedule.positions(step)), schedule.lr(step)
        module.zero_grad()
        module(batch, batch.counts)["loss"].backward()
        assert torch.nn.utils.clip_grad_norm_(module.parameters(), settings.optimizer.clip) > settings.optimizer.clip
        for group, multiple in zip(adamw.param_groups, (5, settings.optimizer.ngram_rate, 1), strict=True):
            group["lr"] = multiple * lr
        idle = {} if batch.counts.long_contexts else idle_without_long_contexts(module)
        kept = [(each.detach()[rows], each.detach()[rows].clone()) for each, rows in idle.items()]
        moments = [
            adamw.state[each][name][rows] for each, rows in idle.items() for name in _MOMENTS if adamw.state.get(each)
        ]
        kept += [(moment, moment.clone()) for moment in moments]
        adamw.step()
        for name, momentum in momenta.items():
            is_active = torch.ones(len(momentum), 1, dtype=torch.bool)
            is_active[idle.get(named[name], slice(0))] = False
            weight, gradient = named[name].detach(), named[name].grad
            momentum.copy_(torch.where(is_active, 0.9 * momentum + 0.1 * gradient, momentum))
            update = 0.2 * max(weight.shape) ** 0.5 * nearly_orthogonal(is_active * (0.9 * momentum + 0.1 * gradient))
            weight -= 2 * lr * (update + decay * weight)
        for rows, before in kept:
            rows.copy_(before)
        were_idle.append(bool(idle))
    assert were_idle == [True, False, True, False], "the data should try both kinds of step"
    return {name: weight.detach() for name, weight in named.items()}, momenta
