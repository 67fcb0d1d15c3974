"""Recognizes the READMEs, code and metadata that lie beside a corpus in its folder or archive."""

import re

from dbert.corpus import names
from dbert.corpus.files import File
from dbert.corpus.formats.records import steps_in
from dbert.corpus.layout import Layout

DATA_FILE = re.compile(r"\.(te?xt|(nd)?jsonl?|[ct]sv|parquet|arrow)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
POSTS_FILE = re.compile(r"(post|submission|topic|thread|status)[^/]*$", re.IGNORECASE)  # as posts.jsonl beside comments
_PROSE = re.compile(
    r"(^|/)((read_?me[^/.]*|licen[cs]e|copying|notice|notes|change(log|s)|citation|authors|requirements|makefile)(\.txt)?"
    r"|[^/]*\.(md|rst|tex|bib|cff|html?|xml|svg|css|js|py|ipynb|sh|toml|ini|cfg|lock))$",
    re.IGNORECASE,
)
_METADATA = re.compile(
    r"(^|/)(users|speakers|channels|groups|integration_logs|dataset_(infos?|dict)|state|schema|ontology|config|index"
    r"|manifest|info|labels|vocab|personas|\w*_db|\w*meta(data)?)\.(json|csv)$|\.ya?ml$",
    re.IGNORECASE,
)


def is_auxiliary(file: File) -> bool:
    """Tells whether a file's name or first bytes suggest prose, code, metadata or some binary format."""
    is_binary = b"\0" in file.start[:512] and not file.starts_with(rb"\xff\xfe|\xfe\xff")
    is_other = (is_binary or file.starts_with(rb"%PDF")) and not DATA_FILE.search(file.name)
    return bool(_PROSE.search(file.name) or _METADATA.search(file.name) or is_other)


def only_looks_like_dialogues(file: File, layout: Layout) -> bool:
    """Tells whether a file named like prose or metadata has only a layout that paragraphs or lists would fit too."""
    if _PROSE.search(file.name):
        return layout.format in ("blocks", "tabs")
    keys = layout.select, *steps_in(layout.records)
    has_lists = any(key in names.TURN_LIST or key in names.DIALOGUE_LIST for key in keys)
    has_dialogue_names = layout.dialect or layout.reply_column or has_lists or layout.text_column in names.TEXT
    return bool(_METADATA.search(file.name)) and not has_dialogue_names
