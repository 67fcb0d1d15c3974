"""Talk to a model. /reset starts a new dialogue, and /quit or Ctrl-D ends."""

import readline  # noqa: F401  # gives `input` line editing, and earlier lines on the arrow keys
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress

from dbert.commands.output import print_lines
from dbert.commands.speakers import answering_role, role_if_known
from dbert.commands.suggest import index_replies
from dbert.errors import UserError
from dbert.flags import settings_from
from dbert.inference.bans import on_one_line
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding, Search


def main(flags: Namespace) -> None:
    decoding, search = settings_from(vars(flags), Decoding), settings_from(vars(flags) | {"top": 1}, Search)
    if flags.replies and decoding.prefix:
        raise UserError("--prefix begins a written reply, and with --replies none is written; give one")
    responder = Responder.from_pretrained(flags.model)
    index = index_replies(responder, flags) if flags.replies else None
    role = (role_if_known(flags.reply_role, responder) if index else flags.reply_role) or answering_role(responder)
    responder.processor.seen(["hello"], role)  # so that a wrong role is refused before anything is typed

    def answer(history: list[str], number: int) -> str:
        context = responder.processor.seen(history, role)
        if index:
            return on_one_line(next(responder.suggestions([context], index, search))[0]["reply"])
        return next(responder.replies([context], decoding, first_number=number))

    print_lines(_chat_replies(responder, answer))


def _chat_replies(responder: Responder, answer: Callable[[list[str], int], str]) -> Iterator[str]:
    history: list[str] = []
    responder.processor.warns_of_next_cut = False  # each line is checked as it is typed
    for number, line in enumerate(_typed_lines()):
        if line.lower() == "/quit":
            return
        if line.lower() == "/reset":
            history.clear()
            continue
        history.append(line)
        responder.processor.warn_if_cut(line)
        history.append(answer(history, number))
        yield history[-1]


def _typed_lines() -> Iterator[str]:
    """Yields the non-empty lines of stdin. A pipe gets no prompt, so that the output is the replies alone."""
    sys.stdin.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    if is_terminal := sys.stdin.isatty():
        print(__doc__, file=sys.stderr)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if line := input("> " * is_terminal).strip():
                yield line
    if is_terminal:
        print()
