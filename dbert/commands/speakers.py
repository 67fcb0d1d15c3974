"""Applies a command's --reply_role."""

from collections.abc import Iterator

from dbert.corpus.corpus import Corpus
from dbert.inference.responder import Responder
from dbert.messages.speech import ANSWERING_ROLES, Speech, key_for_model


def spoken_contexts(corpus: Corpus, responder: Responder, reply_role: str | None) -> Iterator[Speech | None]:
    """Yields what the model sees of each dialogue, or None for one with no speech."""
    for context in corpus.contexts():
        yield responder.processor.seen(context.speech, reply_role) if context.texts else None


def role_if_known(name: str | None, responder: Responder) -> str | None:
    """Returns the name if it is one of the model's roles. With --replies, any other name only chooses among those."""
    roles = responder.model.config.role_names
    return name if name and key_for_model(name, roles) in roles else None


def answering_role(responder: Responder) -> str | None:
    """Returns the role that the model learnt last of those that answer, such as assistant, if it has any."""
    roles = reversed(responder.model.config.role_names)
    return next((role for role in roles if role in ANSWERING_ROLES.values()), None)
