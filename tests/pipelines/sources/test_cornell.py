import zipfile

import pytest

from pipelines import cornell_pairs
from pipelines.sources.cornell import ConversationRecord, Cornell, LineRecord
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import run_mining

UTTERANCES = [
    ("u0", "I don’t know — maybe…"),
    ("u1", "You <u>must</u> know the way."),
    ("u0", ""),
    ("u1", "Say something to me."),
    ("u0", "We are lost."),
    ("u0", "And I am hungry."),
    ("u1", "Nobody lists this line."),
]
LINES = "".join(
    f"L{index} +++$+++ {speaker} +++$+++ m0 +++$+++ NAME +++$+++ {text}\n"
    for index, (speaker, text) in enumerate(UTTERANCES)
)
CONVERSATIONS = "u0 +++$+++ u1 +++$+++ m0 +++$+++ ['L0', 'L1', 'L2', 'L3', 'L4', 'L5']\n"
EXPECTED_PAIRS = [("I don’t know — maybe…", "You must know the way."), ("Say something to me.", "We are lost.")]


def write_corpus(directory, encoding="cp1252", newline="\n"):
    (directory / "movie_lines.txt").write_text(LINES, encoding, newline=newline)
    (directory / "movie_conversations.txt").write_text(CONVERSATIONS, encoding, newline=newline)
    (directory / "README.txt").write_text("Not dialogue.")
    return directory


@pytest.mark.parametrize(("encoding", "newline"), [("cp1252", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_directory_is_mined_in_each_encoding(tmp_path, encoding, newline):
    result = run_mining(cornell_pairs.main, tmp_path, write_corpus(tmp_path, encoding, newline))
    assert result.pairs == EXPECTED_PAIRS
    assert result.report.input == len(UTTERANCES)
    assert result.report.dropped == {
        "starts_conversation": 1,
        "self_reply": 1,
        "empty": 1,
        "prompt_dropped": 1,
        "not_in_movie_conversations": 1,
    }


def test_zip_and_its_extracted_copy_are_deduplicated(tmp_path):
    with zipfile.ZipFile(tmp_path / "cornell.zip", "w") as archive:
        archive.writestr("corpus/movie_lines.txt", LINES.encode("cp1252"))
        archive.writestr("corpus/movie_conversations.txt", CONVERSATIONS)
        archive.writestr("__MACOSX/corpus/._movie_lines.txt", b"\0\5")
    assert run_mining(cornell_pairs.main, tmp_path, tmp_path / "cornell.zip").pairs == EXPECTED_PAIRS
    assert run_mining(cornell_pairs.main, tmp_path, write_corpus(tmp_path)).pairs == EXPECTED_PAIRS


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("movie_lines.txt", "not_in_movie_conversations"),
        ("movie_conversations.txt", "not_in_movie_lines"),
        ("README.txt", "is not from the Cornell"),
        ("other.zip", "it has no movie_lines.txt"),
    ],
)
def test_incomplete_corpus_or_unrelated_file_raises_an_error(tmp_path, name, message):
    zipfile.ZipFile(tmp_path / "other.zip", "w").close()
    with pytest.raises(UserError, match=message):
        run_mining(cornell_pairs.main, tmp_path, write_corpus(tmp_path) / name)


@pytest.mark.parametrize(
    ("raw_text", "text"),
    [
        ("Is *that* the _other_ <one>?   *", "Is that the other one?"),
        ("No. [Beat] It is May. _ 89.", "No. It is May."),
        ("[Is that good or bad?]", "Is that good or bad?"),
        ("Not a mem- ber? I must ask- why?", "Not a member? I must ask- why?"),
        ("-- Wait... ... for me[3].", "Wait... for me."),
        ("&quot;Tom &amp; Co&quot;", '"Tom & Co"'),
    ],
)
def test_markup_and_typing_artifacts_are_removed(raw_text, text):
    records = [
        LineRecord("m0", "L0", "u0", raw_text),
        LineRecord("m0", "L1", "u1", "A member."),
        ConversationRecord("m0", ("L0", "L1")),
    ]
    conversation = next(Cornell().assemble(records))
    assert " ".join(conversation.turns[0].text.split()) == text


def test_fragment_is_dropped_and_unfinished_line_is_prompt_only():
    texts = ["Where is it?", "I left it in the --", "Say it.", "...cellar, behind the coal.", "Something like that..."]
    lines = [LineRecord("m0", f"L{index}", f"u{index % 2}", text) for index, text in enumerate(texts)]
    turns = next(Cornell().assemble([*lines, ConversationRecord("m0", tuple(line.id for line in lines))])).turns
    assert [turn.drop or turn.prompt_only for turn in turns] == [None, "breaks_off", None, "part_of_a_sentence", None]
    assert [turn.author for turn in turns] == ["u0", "u1", "u0", "u1", "u0"]


def test_repeated_line_id_is_used_once():
    conversation = next(
        Cornell().assemble([LineRecord("m0", "L0", "u0", "Again."), ConversationRecord("m0", ("L0",) * 9)])
    )
    assert len(conversation.turns) == 1
