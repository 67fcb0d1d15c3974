"""What an app writes among people's messages, in the commonest languages."""

import re

NOTICE = "(notice)"  # the speaker of a turn that is one

_PLACEHOLDER = r"""
    \[\ ?(?:deleted|removed|unavailable)(?:\ by\ \w+)?\ ?\] | \[(?:图片|语音|视频|动画表情|已删除)\]
    | <?(?:media|image|video|audio|sticker|gif|contact\ card|document)\ omitted>? | <attached:\ [^<>]+>
    | (?:this\ message\ (?:was|has\ been)\ deleted(?:\ by\ \S+)? | you\ deleted\ this\ message
        | missed\ (?:group\ )?(?:voice|video)\ call | messages\ and\ calls\ are\ end-to-end\ encrypted.*
        | diese\ nachricht\ wurde\ gelöscht | du\ hast\ diese\ nachricht\ gelöscht | verpasster\ (?:sprach|video)anruf
        | se\ eliminó\ este\ mensaje | este\ mensaje\ fue\ eliminado | eliminaste\ este\ mensaje
        | ce\ message\ a\ été\ supprimé | vous\ avez\ supprimé\ ce\ message
        | (?:es[st]a\ )?mensagem\ (?:foi\ )?apagada | você\ apagou\ es[st]a\ mensagem
        | questo\ messaggio\ è\ stato\ eliminato | hai\ eliminato\ questo\ messaggio
        | dit\ bericht\ is\ verwijderd | (?:u|je)\ he\w+\ dit\ bericht\ verwijderd | pesan\ ini\ (?:telah\ )?dihapus
        | данное\ сообщение\ удалено | вы\ удалили\ данное\ сообщение | [此这這][条則]?(?:消息|訊息)已[删刪]除
    )[.。]?"""
# "She left the room" and "I left the chat" are speech.
_EVENT = r"""(?!(?:i|we|you|he|she|they|who|\w+(?:one|body))\b)(?:[*=!-]+\ )?\S++(?:\ \S++){0,2}?
    \ (?:joined|left)\ (?:the\ (?:channel|chat|conversation|server)|\#\S+)\.?"""

is_placeholder = re.compile(_PLACEHOLDER, re.IGNORECASE | re.VERBOSE).fullmatch
is_notice = re.compile(f"{_PLACEHOLDER} | {_EVENT}", re.IGNORECASE | re.VERBOSE).fullmatch
