"""What lies beside a corpus in its folder or archive, and only looks like dialogues."""

import re

from dbert.corpus.files import File
from dbert.corpus.layout import Layout
from dbert.corpus.schema import names

_DATA = re.compile(r"\.(te?xt|(nd)?jsonl?|[ct]sv|parquet|arrow)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_PROSE = re.compile(
    r"(^|/)((read_?me[^/.]*|licen[cs]e|copying|notice|change(log|s)|citation|authors|requirements|makefile)(\.txt)?"
    r"|[^/]*\.(md|rst|tex|bib|cff|html?|xml|svg|css|js|py|ipynb|sh|ya?ml|toml|ini|cfg|lock))$",
    re.IGNORECASE,
)
_METADATA = re.compile(
    r"(^|/)(users|channels|groups|integration_logs|dataset_(infos?|dict)|state|schema|ontology|config|\w*_db|meta(data)?)\.json$",
    re.IGNORECASE,
)
_POSTS = re.compile(r"(post|submission|topic|thread|status)[^/]*$", re.IGNORECASE)


def may_be_unreadable(file: File) -> bool:
    """Whether it may be left out, if it cannot be read. Ask before reading it."""
    is_binary = b"\0" in file.stream.peek(512) and not file.starts_with(rb"\xff\xfe|\xfe\xff")
    is_other = is_binary or file.starts_with(rb"%PDF")
    return bool(_PROSE.search(file.name) or _METADATA.search(file.name) or (is_other and not has_data_name(file)))


def has_data_name(file: File) -> bool:
    return bool(_DATA.search(file.name))


def only_looks_like_dialogues(file: File, layout: Layout) -> bool:
    """Paragraphs and code look just like a turn a line, and lists of values like lists of turns."""
    if _PROSE.search(file.name):
        return layout.format in ("blocks", "tabs")
    is_marked = (
        layout.dialect or layout.reply_column or layout.select in names.TURN_LIST or layout.text_column in names.TEXT
    )
    return bool(_METADATA.search(file.name)) and not is_marked


def may_hold_roots(file: File) -> bool:
    """As posts.jsonl does beside comments.jsonl."""
    return bool(_POSTS.search(file.name))
