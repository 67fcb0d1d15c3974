import pytest

from dbert.corpus.dialogue import Dialogue, Turn
from dbert.errors import UserError
from tests.corpus.layouts import corpus_of, jsonl, read, saved


def chats(*casts):
    """Each turn is its speaker and its place."""
    return jsonl(
        {"messages": [{"role": role, "content": f"{role} {i}"} for i, role in enumerate(cast.split())]}
        for cast in casts
    )


def dialogues(tmp_path, content, **settings):
    return list(corpus_of(saved(tmp_path, content), **settings).dialogues())


@pytest.mark.parametrize(
    ("cast", "kept"),
    [
        ("system user assistant", [1, 2]),
        ("developer user assistant system user assistant", [1, 2, 4, 5]),
        ("system human function_call observation gpt", [1, 4]),
        ("system Ann Bo", [1, 2]),
        ("USER SYSTEM", [0, 1]),
        ("SYSTEM USER SYSTEM USER", [0, 1, 2, 3]),
    ],
)
def test_prompts_and_tools_are_dropped_but_a_system_that_answers_is_a_speaker(tmp_path, cast, kept):
    assert read(tmp_path, chats(cast)) == [[f"{cast.split()[index]} {index}" for index in kept]]


def test_the_rest_of_the_file_says_whether_an_opening_system_speaks(tmp_path):
    assert len(read(tmp_path, chats("USER SYSTEM", "USER SYSTEM", "SYSTEM USER"))) == 3
    assert len(read(tmp_path, chats("system user assistant", "system user assistant", "system user"))) == 2


def test_a_call_to_a_tool_is_no_empty_reply(tmp_path):
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [{"id": "1"}]}]
    messages += [{"role": "tool", "content": "{}"}, {"role": "assistant", "content": "b"}]
    corpus = corpus_of(saved(tmp_path, jsonl([{"messages": messages}])))
    assert list(corpus.dialogues()) == [Dialogue([Turn("a", "user"), Turn("b", "assistant")])]
    assert corpus.statistics.dropped == {"system prompts and tool turns": 2}


def test_reply_role_leaves_other_turns_as_context(tmp_path):
    content = chats("user bot user user bot", "bot user")
    assert [dialogue.context_only for dialogue in dialogues(tmp_path, content, reply_role="Bot")] == [(2, 3)]
    with pytest.raises(UserError, match="no reply is by --reply_role gpt; the speakers are user, bot"):
        dialogues(tmp_path, content, reply_role="gpt")
    assert dialogues(tmp_path, '["a b", "c d", "e f", "g h"]', reply_role="second")[0].context_only == (2,)


def test_consecutive_turns_are_joined_only_on_request(tmp_path):
    content = chats("user user bot tool bot")
    assert read(tmp_path, content) == [["user 0", "user 1", "bot 2", "bot 4"]]
    assert read(tmp_path, content, join_turns=True) == [["user 0 user 1", "bot 2 bot 4"]]


def test_labels_in_the_text_are_speakers_unless_the_user_keeps_them(tmp_path):
    content = "A: It is 10:30.\nB：Note: late.\nB: Sorry.\n"
    assert read(tmp_path, content, join_turns=True) == [["It is 10:30.", "Note: late. Sorry."]]
    assert read(tmp_path, content, speaker_column="none") == [content.splitlines()]


def test_a_colon_here_and_there_is_speech(tmp_path):
    turns = ["Note: it is late.", "Question: why?", "Reason: rain.", "Fine."]
    assert read(tmp_path, jsonl([turns[:2], turns[2:]])) == [turns[:2], turns[2:]]


def test_roles_are_known_by_their_values_too(tmp_path):
    turns = [{"type": kind, "content": f"{kind} speaks"} for kind in ("system", "human", "ai")]
    assert read(tmp_path, jsonl([turns] * 2))[0] == ["human speaks", "ai speaks"]


def test_a_reply_in_a_column_of_its_own_has_the_role_of_those_before_it(tmp_path):
    history = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    for record in ({"history": history, "response": "b"}, {"prompt": history, "completion": history[1:2]}):
        assert dialogues(tmp_path, jsonl([record] * 2), reply_role="assistant")[0].context_only == (2,)


def test_lines_without_a_label_go_on_from_the_turn_before_or_are_a_heading(tmp_path):
    cell = "Chat 1\n\nHuman: Tea?\n\nAssistant: Yes.\n\nGreen.\n\nOr black."
    assert read(tmp_path, jsonl([{"id": 1, "text": cell}] * 2))[0] == ["Tea?", "Yes.\nGreen.\nOr black."]


def test_marked_up_text_is_kept_and_other_parts_are_not(tmp_path):
    parts = [["See ", {"type": "bold", "text": "this"}, "."], [{"type": "thinking", "text": "Hm."}, {"text": "Yes."}]]
    assert read(tmp_path, jsonl([{"messages": [{"text": part} for part in parts]}] * 2))[0] == ["See this.", "Yes."]
