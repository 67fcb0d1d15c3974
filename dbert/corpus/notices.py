"""Recognizes the notices that a chat app writes among people's messages, in the commonest languages."""

import re

NOTICE = "(notice)"  # the speaker that marks a turn as a notice

_PHRASES = """this message was deleted|this message has been deleted|you deleted this message|missed voice call
|missed video call|missed group voice call|missed group video call|image omitted|video omitted|audio omitted
|sticker omitted|gif omitted|contact card omitted|document omitted|diese nachricht wurde gelöscht
|du hast diese nachricht gelöscht|verpasster sprachanruf|verpasster videoanruf|se eliminó este mensaje
|este mensaje fue eliminado|eliminaste este mensaje|ce message a été supprimé|vous avez supprimé ce message
|mensagem apagada|esta mensagem foi apagada|essa mensagem foi apagada|você apagou esta mensagem
|questo messaggio è stato eliminato|hai eliminato questo messaggio|dit bericht is verwijderd|pesan ini dihapus
|pesan ini telah dihapus|данное сообщение удалено|вы удалили данное сообщение
|此消息已删除|这条消息已删除|此訊息已刪除"""
_PLACEHOLDERS = frozenset(_PHRASES.replace("\n", "").split("|"))
# Every turn is tested, so its last character rules out most before the slower tests.
NOTICE_ENDINGS = frozenset(case(text[-1]) for text in (*_PLACEHOLDERS, *"]>.。ltnr") for case in (str.lower, str.upper))
_LONGEST = 100  # characters
_BRACKETED = re.compile(
    r"\[ ?(?:(?:deleted|removed|unavailable)(?: by \w+)?|图片|语音|视频|动画表情|已删除) ?\]"
    r"|<(?:\w+ omitted|attached: .+|file_[a-z]+)>",
    re.IGNORECASE,
)
# "My boss joined the chat" and "She has left the room" are speech.
_EVENT = re.compile(
    r"(?!(?:He|She|Who|\w+one|\w+body)\b)[A-Z<@]\S*(?: [A-Z]\S*)? has (?:joined|left) "
    r"the (?:channel|chat|conversation|server)\.?"
)


def is_placeholder(text: str) -> bool:
    """Tells whether the text stands in for a deleted message or an attachment."""
    return text[-1:] in NOTICE_ENDINGS and (
        text.lower().rstrip(".。") in _PLACEHOLDERS or bool(_BRACKETED.fullmatch(text))
    )


def is_notice(text: str) -> bool:
    """Tells whether the text is a short placeholder, or an event such as "Ann has joined the chat"."""
    return len(text) < _LONGEST and (is_placeholder(text) or bool(_EVENT.fullmatch(text)))
