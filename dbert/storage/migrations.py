"""Has the migrations of data sets and runs. A model's migrations travel with its code, in `model/config.py`."""

from dbert.versioning import Fields, Migrations

DATA_SET, ATTEMPT, CHECKPOINT = "dbert data set", "dbert attempt", "dbert checkpoint"
UNKNOWN = "unknown"  # what an earlier version did not record


def _data_set_1(manifest: Fields) -> Fields:
    """In version 1, every pack had room for two of the longest samples that the limits allow."""
    limits = manifest["limits"]
    room = max(512, 2 * (limits["context_turns"] + 1) * limits["max_turn_tokens"])
    return manifest | {"shards": [{**shard, "pack_tokens": room} for shard in manifest["shards"]]}


def _data_set_2(manifest: Fields) -> Fields:
    """In version 2, no shard had speakers."""
    return manifest | {"roles": None}


def _attempt_1(claim: Fields) -> Fields:
    return claim | {"settings": None, "process": None}


def _checkpoint_1(manifest: Fields) -> Fields:
    settings = {
        "model.context_layers": None,
        "model.token_turns": 0,
        "model.copying": False,
        "model.shared_embeddings": False,
        "model.attention_dropout": manifest["settings"]["model.dropout"],
        "objectives.mur_task": "regression",
        "objectives.duor_task": "ranking",
        "init": UNKNOWN if manifest.get("origin") else None,
    }
    return manifest | {
        "settings": settings | manifest["settings"],
        "command": {"recipe": UNKNOWN, "init": settings["init"], "epochs": None, "steps": None, "routine": {}},
        "validation": UNKNOWN,
    }


def _checkpoint_2(manifest: Fields) -> Fields:
    """In version 2, AdamW trained BERT's layers, with no constant phase, and an epoch shuffled only the shards."""
    model, counts = manifest["model"], dict(manifest["optimizer"])
    settings = {
        "decay": 1.0,
        "shuffle_steps": 1,
        "optimizer.name": "adamw",
        "optimizer.ngram_rate": 0.0,
        "optimizer.ngram_decay": 0.0,
        "model.layers": model["num_hidden_layers"],
        "model.width": model["hidden_size"],
        "model.heads": model["num_attention_heads"],
        "model.block": "bert",
        "model.activation": "gelu",
        "model.qk_norm": False,
        "model.rotary": False,
        "model.ngram_rows": 0,
    }
    counts["applied_steps"] = counts.pop("adam_steps")
    return manifest | {"settings": manifest["settings"] | settings, "optimizer": counts}


def _checkpoint_3(manifest: Fields) -> Fields:
    """In version 3, a run had one corpus."""
    progress, fingerprint = manifest["progress"], manifest["settings"]["data"]
    drawn = {"packs": progress["packs"], "samples": progress["samples"]}
    return manifest | {
        "progress": progress | {"corpora": {fingerprint: drawn}},
        "corpora": [{"name": UNKNOWN, "url": None, "fingerprint": fingerprint, "share": 1.0}],
    }


def _checkpoint_4(manifest: Fields) -> Fields:
    """In version 4, layers had biases, no model saw speakers, and the groups' rates were fixed multiples of --lr.

    A typed n-gram rate was not listed as chosen.
    """
    settings, command = manifest["settings"], manifest["command"]
    added = {"model.biases": True, "model.speakers": False, "optimizer.graft_rate": 1.0}
    added |= {"optimizer.matrix_rate": 3.0, "optimizer.embedding_rate": 5.0}
    if settings["optimizer.ngram_rate"] != (0.5 if command["init"] else 5.0):
        command = command | {"chosen": [*command.get("chosen", []), "optimizer.ngram_rate"]}
    return manifest | {"settings": settings | added, "command": command}


MIGRATIONS: dict[str, Migrations] = {
    DATA_SET: [_data_set_1, _data_set_2],
    ATTEMPT: [_attempt_1],
    CHECKPOINT: [_checkpoint_1, _checkpoint_2, _checkpoint_3, _checkpoint_4],
}
