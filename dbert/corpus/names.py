"""Lists the usual names of keys and columns, in lower case and without spaces or punctuation."""

import re
from collections.abc import Collection
from functools import lru_cache

from dbert.messages.content import TEXT as TEXT
from dbert.messages.names import Names, canonical

_DIALOGUE = "(dialog(ue)?|dial|dlg|conv(o|ersation)?|session|chat|thread|对话|会话)"
_NUMBER = "(id|idx|index|no|num|number|order|编号|序号)"

TURN_LIST = Names(
    f"{_DIALOGUE}s? turns messages utterances log chatlogs? messagelist exchanges",
    "(chat|dialog(ue)?|conversation)?history transcript contents lines texts sentences msgs",
)
DIALOGUE_LIST = Names(f"{_DIALOGUE}s data examples records items rows")
NUMBERED_TURN = Names(r"(turn|utterance|utt|message|sentence|text|line)\d+")
SPEAKER = Names(
    "role speaker from sender 说话人 发言人 角色",
    f"(speaker|sender|author)(name|{_NUMBER}) author agent participant character who user(name|id)? names? 用户",
)
SPEAKER_LIST = Names("speakers? roles?")
CONTEXT = Names(
    r"(context|post|query|question|prompt|instruction|human|inputtext|sourcetext)\d* 问题? 提问 上[文句] 帖子",
    "input user(message|input|utterance)? customer q 输入",
)
_CHOSEN = "(chosen|preferred|accepted)(response|reply|answer)? (groundtruth|gold|positive)(response|reply|utterance)"
CHOSEN = Names(_CHOSEN)
REPLY = Names(
    _CHOSEN,
    r"(response|reply|answer|completion|assistant|(output|target)text)\d* 回?答 回复 答案 下[文句]",
    "output (bot|chatbot|gpt|ai|assistant)(message|response|reply)? (system|agent)(message|response|reply|utterance)"
    " a 输出",
)
REPLY_LIST = Names("responses replies answers comments children (sub|child)(comments|replies) 评论 回复")
# Names that mean a context and its reply only side by side.
_PAIRS = [
    (Names("text message utterance"), Names("response reply answer")),
    (Names("source src"), Names("target tgt")),
    (Names("post 帖子"), Names("comment 评论")),
    (Names("user customer"), Names("agent system sys")),
    (Names("context"), Names("utterance")),
]
HISTORY = Names("(chat|dialog(ue)?|conversation)?history")
DIALOGUE_ID = Names(f"{_DIALOGUE}{_NUMBER}", _DIALOGUE)
ID = Names(f"{_DIALOGUE}{_NUMBER}", "id")
TURN_NUMBER = Names(f"(utterance|utt|turn){_NUMBER} turn 轮次", "order position seq sequence step")
TIME = Names(
    r"(start|created?|sen[dt]|post(ed)?|message|msg|\w*arrival)?(time(stamp)?(ms)?|date(time)?) (originserver)?ts"
    " (date)?(created|sent|posted)(at|utc)? (发送|创建|发布)?时间"
)
MESSAGE_ID = Names("(message|msg|comment|tweet|post|utterance|reply|node)id postnumber 评论id", "id(str)? [mc]id uuid")
_MESSAGE = "(message|msg|comment|tweet|post|status|node)?"
PARENT = Names(f"parent{_MESSAGE}(uu)?(id)? pid 父级?(评论)?id")
REPLY_TO = Names(f"(in)?(reply|replies|replied|response)to{_MESSAGE}(id|number)?")
THREAD = Names(f"{_DIALOGUE}{_NUMBER} (link|(message)?tree|root|submission)id")
SPLIT = Names("(data(set)?)?split(name)? (data|sub)?set partition fold stage 划分")
WEIGHT = Names("(loss|sample|train(ing)?)?weight loss (is)?train(able)? 权重")
LABEL = Names(r"(gold)?labels? target y flag class status preference \d+ 标签")
IS_CORRECT = Names("(is)?(correct|positive|chosen|preferred|accepted|gold|true|match) ktotag")
REJECTED = Names(r"(is)?(rejected|negative)\w* neg distractors? wrong\w*")
# Keys of text that accompanies a dialogue, and is not one of its turns.
METADATA = Names(
    r"\w*(system(prompt|message)?|persona(s|lity)?|profile|title|topics?|subject|summary\d*|synopsis|description|goals?"
    r"|situation|scenario|scene|setting|knowledge|facts?|documents?|tools?|functions?|notes?|tags?|domains?|category"
    r"|source|url|license|citation|meta(data)?|instructions|guidelines?|rationale|reason(ing)?(content)?|thinking"
    r"|narrative|passages?|background|evidence|rots|options"
    r"|explanation|feedback|names?|speakers|participants|location|useragent|flair(text)?|html|acts?|slots?|intents?)"
)
MESSAGE_TYPE = Names("(message|msg|event)?(sub)?type kind event")
SPOKEN_TYPE = Names("(chat|user|text|rich|mroom)?(message|msg|text) default generic")
NOTICE_TYPE = Names(
    r"service system(message|event(message)?)? event info notice notification status (un)?subscribe (voice|video)?call"
    r" mroom(?!message)\w+ (channel|group|guild|member|recipient|user)*(join|leave|left|part|quit|add|remove)e?d?"
    r" (channel|group|chat)(topic|purpose|name|icon|archive|pinned|created)\w* pinned\w* threadcreated deleted"
)
OTHER_COLUMN = Names("index label acts? emotions? topics? score split chosen rejected")


@lru_cache(256)
def exchange_keys(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Returns the context keys and the reply keys. Both are empty if a speaker and a text show a single turn."""
    for context_names, reply_names in [(CONTEXT, REPLY), *_PAIRS]:
        contexts, replies = context_names.among(keys), reply_names.among(keys)
        others = [key for key in keys if key not in contexts + replies]
        is_one_turn = TEXT.among(keys) and SPEAKER.among(keys if TEXT.among(others) else others)
        if contexts and replies and not is_one_turn:
            return contexts, replies
    return [], []


def key_named(name: str | None, keys: Collection[str]) -> str | None:
    """Returns the key that a flag's value means, by its name in any spelling or by its column number."""
    if name is None or name in keys:
        return name
    numbered = {str(number): key for number, key in enumerate(keys, 1)}
    return next((key for key in keys if canonical(key) == canonical(name)), numbered.get(name))


def is_column_name(cell: str) -> bool:
    kinds = [TURN_LIST, TEXT, NUMBERED_TURN, SPEAKER, CONTEXT, REPLY, ID, TURN_NUMBER, TIME, OTHER_COLUMN]
    kinds += [*_PAIRS[1], *_PAIRS[2]]
    return len(cell) < 40 and not re.search(r"[?!。？！]|\.(?!\w)", cell) and any(cell in names for names in kinds)
