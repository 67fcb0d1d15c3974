"""What WhatsApp itself writes into a person's messages, in its commonest languages."""

import re

# iOS puts a left-to-right mark before its own words, in every language.
_WHOLE_MESSAGE = re.compile(
    r"""\u200e(?![@+\u202a])(?!\w+-\d+-WA\d) | POLL:\n
    | .{1,255}\.\w{2,5}\ (?:•\ \u200e?\d.{1,30}\u200e|\u200e?document\ omitted)
    | (?: null | (?:this\ message\ was|you)\ deleted(?:\ this\ message|\ by\ .*)? | waiting\ for\ this\ message.*
        | missed\ (?:group\ )?(?:voice|video)\ call | live\ location\ shared | \w+:\ https://maps\.google\.com/\?q=\S+
        | (?:image|video|audio|sticker|gif|contact\ card|document)\ omitted
        | diese\ nachricht\ wurde\ gelöscht | du\ hast\ diese\ nachricht\ gelöscht | verpasster\ (?:sprach|video)anruf
        | se\ eliminó\ este\ mensaje | este\ mensaje\ fue\ eliminado | eliminaste\ este\ mensaje
        | ce\ message\ a\ été\ supprimé | vous\ avez\ supprimé\ ce\ message
        | (?:es[st]a\ )?mensagem\ (?:foi\ )?apagada | você\ apagou\ es[st]a\ mensagem
        | questo\ messaggio\ è\ stato\ eliminato | hai\ eliminato\ questo\ messaggio
        | dit\ bericht\ is\ verwijderd | (?:u|je)\ he\w+\ dit\ bericht\ verwijderd | pesan\ ini\ (?:telah\ )?dihapus
        | данное\ сообщение\ удалено | вы\ удалили\ данное\ сообщение | [此这這][条則]?(?:消息|訊息)已[删刪]除
    )[.。]?\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_BESIDE_SPEECH = re.compile(
    r"""\A<(?![a-z]+>)[^\W\d][^<>\n]{1,60}>$  # <Media omitted>, and not <3 or <sigh>
    | \A\u200e?\w+-\d+-WA\d+\.\w+\ \(.*\)$  # IMG-20210403-WA0001.jpg (file attached)
    | \A.*\.\w+\ \((?:file\ a(?:ttached|llegato)|datei\ angehängt|archivo\ adjunto|fichier\ joint|arquivo\ anexado)\)$
    | \u200e(?:<[^<>\n]*+>|\w+\ (?:omitted|weggelassen|omitid[oa]|absente?|ocultad[oa]|omess[oa]))$
    | <(?=[^<>\n]*?(?:edit|bearbeitet|modifi|bewerkt|измен|编辑|編輯))[^<>\n]*+>\Z  # <This message was edited>""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)


def speech_in(message: str) -> str:
    """Empty for a notice. Of an attachment, its caption is left."""
    return "" if _WHOLE_MESSAGE.match(message) else _BESIDE_SPEECH.sub("", message).replace("\u200e", "").strip()
