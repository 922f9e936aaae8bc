import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.support.errors import UserError
from trainer.studies import inputs

PROMPTS = ["Tea, or coffee?", 'Who said "no"?', "Isn't it late?"]
REPLIES = ["Tea, please.", 'She said "no"; twice.', "It is.\nGo to bed."]
PAIRS = list(zip(PROMPTS, REPLIES, strict=True))


def format_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write_content


@pytest.mark.parametrize(
    ("name", "dialect", "encoding"),
    [
        ("a.csv", {}, "utf-8-sig"),
        ("a.CSV", {"delimiter": ";"}, "utf-8"),
        ("a.csv", {"quoting": csv.QUOTE_ALL}, "utf-8"),
        ("a.tsv", {"delimiter": "\t"}, "utf-8"),
        ("a.txt", {"delimiter": "\t"}, "utf-16"),
        ("a.txt", {"delimiter": "\t"}, "utf-16-le"),  # no byte order mark
    ],
)
@pytest.mark.parametrize(
    "rows",
    [
        [[reply, "", ""] for reply in REPLIES] + [["", "", ""]],
        [["Human reply", ""], *([reply, ""] for reply in REPLIES)],
        [[number, reply] for number, reply in enumerate(REPLIES)],
        PAIRS,
        [pair[::-1] for pair in reversed(PAIRS)],
        [("Asked", "Reply"), ("isnt it late", REPLIES[2]), ("who said no", REPLIES[1]), ("Tea or coffee", REPLIES[0])],
        [
            ("ID", "Author", "Reply", "Notes"),
            *((f"No. {n}", "Ann", reply, "ok" * n) for n, reply in enumerate(REPLIES)),
        ],
        [("Prompt", "Human reply", "Notes"), *((prompt, reply, "ok") for prompt, reply in PAIRS)],
        [("Prompt", "Model reply", "Kestrel’s reply"), *((prompt, "No.", reply) for prompt, reply in PAIRS)],
        [("Prompt", "Reply", "Reply (kestrel)"), *((prompt, "No.", reply) for prompt, reply in PAIRS)],
        [("Frage", "Antwort"), *PAIRS, ("Unasked?", "")],
        [("Replies", "", ""), (), ("notes", "Response", "Prompt"), *(("ok", r, p) for p, r in reversed(PAIRS))],
        [("prompt", "osprey", "Kestrel"), *((prompt, "No.", reply) for prompt, reply in PAIRS)],
    ],
)
def test_read_replies_supports_each_layout_and_dialect(write_file, rows, name, dialect, encoding):
    assert (
        inputs.read_replies(write_file(name, format_csv(rows, **dialect).encode(encoding)), "kestrel", PROMPTS)
        == REPLIES
    )


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", '"Tea, or not?"\r\n"Who said ""no""?"\r\n', ["Tea, or not?", 'Who said "no"?']),
        ("a.txt", '"Tea, or not?"\r\nWhy?\r\n', ["Tea, or not?", "Why?"]),
        ("a.csv", "Prompt\nTea, or not?\nWell, why?\n", ["Tea, or not?", "Well, why?"]),
        ("a.csv", "sep=;\nTea, or not?;\n;\nWhy?;\n", ["Tea, or not?", "Why?"]),
        ("a.csv", "id, prompt, reply\n7, Tea?, No.\n", ["Tea?"]),
        ("a.csv", "1,Tea? ;)\n2,Cake? ;)\n3,Why?\n", ["Tea? ;)", "Cake? ;)", "Why?"]),
        ("a.txt", "question,answer\nTea?,No.\n", ["Tea?"]),
        ("a.tsv", '1\t"Tea" or not?\n2\t"Why?"\n', ['"Tea" or not?', '"Why?"']),
        ("a.txt", '"Tea?"\n\nWhy?', ['"Tea?"', "Why?"]),
        ("a.txt", '"Tea, or not?"\nWell, why?', ['"Tea, or not?"', "Well, why?"]),
        ("a.txt", '"Tea\nWhy,\tthough?\nanswer\n1,000?', ['"Tea', "Why,\tthough?", "answer", "1,000?"]),
        ("a.txt", "Question?\nHello, you.", ["Question?", "Hello, you."]),
        ("a.txt", "Tea?\x1eNo.\nTea? ⏵ No. ⏵ Why?", ["Tea?\x1eNo.", "Tea?\x1eNo.\x1eWhy?"]),
    ],
)
def test_read_prompts_strips_csv_syntax_and_keeps_literal_punctuation(write_file, name, content, expected):
    assert inputs.read_prompts(write_file(name, content)) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text('ab ,;|"\t\n', max_size=6), min_size=3, max_size=3), st.sampled_from(",;\t"))
def test_arbitrary_replies_round_trip_through_csv(tmp_path_factory, cells, delimiter):
    replies = [f"<{cell}>" for cell in cells]
    rows = [("prompt", "reply"), *zip(PROMPTS, replies, strict=True)]
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(format_csv(rows, delimiter=delimiter), newline="")
    assert inputs.read_replies(str(path), "kestrel", PROMPTS) == replies


def test_prompt_matching_prefers_exact_match_over_normalized_match(write_file):
    path = write_file("a.csv", "prompt,reply\nISN’T  it late?,Yes.\nhi,small\nHI,big\nTea? ⏵ No.,Why?\n")
    prompts = ["HI", "hi", "Isn't it late?", "Tea?\x1eNo."]
    assert inputs.read_replies(path, "kestrel", prompts) == ["big", "small", "Yes.", "Why?"]
    with pytest.raises(UserError, match="no row for the prompt 'Hi'"):
        inputs.read_replies(path, "kestrel", ["Hi", *prompts])


def test_punctuation_is_ignored_only_if_the_match_is_unambiguous(write_file):
    path = write_file("a.csv", "prompt,reply\nreally!,A.\nreally?,B.\nis it 1.5,C.\n,D.\n")
    assert inputs.read_replies(path, "kestrel", ["Really?", "Is it 1.5 ?", "Really!"]) == ["B.", "C.", "A."]
    for prompt, message in [("Is it 15?", "no row"), ("?", "no row"), ("Really", "repeats")]:
        with pytest.raises(UserError, match=message):
            inputs.read_replies(path, "kestrel", [prompt])


def test_unpunctuated_replies_in_plain_text_need_no_header(write_file):
    path = write_file("a.txt", "four\njohn\nyes\n\n")
    assert inputs.read_replies(path, "kestrel", PROMPTS) == ["four", "john", "yes"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    header=st.sampled_from(["said", "What would you say?", "Write your answer here.", "0", "回答"])
    | st.text("Ab ?", min_size=1, max_size=16),
    replies=st.sampled_from([REPLIES, ["four", "john", "yes"], ["4", "41", "7"], ["1", "2", "3"]]),
    extra_cells=st.sampled_from([(), ("",), ("7",)]),
    delimiter=st.sampled_from(",;\t"),
)
def test_unknown_header_never_replaces_missing_last_reply(tmp_path_factory, header, replies, extra_cells, delimiter):
    rows = [(cell, *extra_cells) for cell in (header, *replies[:-1])]
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(format_csv(rows, delimiter=delimiter), newline="")
    with pytest.raises(UserError):
        inputs.read_replies(str(path), "kestrel", PROMPTS)


@pytest.mark.parametrize("content", ["A.\n\nB.\n\nC.\n\n", "\nreply\nA.\n\nB.\n\nC.", "kestrel\nA.\nB.\nC.\n"])
def test_plain_text_replies_may_have_header_or_double_spacing(write_file, content):
    assert inputs.read_replies(write_file("a.txt", content), "kestrel", PROMPTS) == ["A.", "B.", "C."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "reply\nA.\n\nC.\n", "row 3, is blank"),
        ("a.txt", "What would you say?\nA.\n\nC.\n", "row 3, is blank"),
        ("a.csv", 'What would you say?\n""\nB.\nC.\n', "row 2, is blank"),
        ("a.txt", "Response:\nA.\nB.\n", "2 replies below its header in row 1 for 3 prompts"),
        ("a.csv", "Antwort\nA.\nB.\n", "'Antwort', which may be a header"),
        ("a.csv", 'What they said\nA.\nB.\n""\n', "'What they said', which may be a header"),
        ("a.csv", "said\nfour\njohn\n", "no prompt column and starts with 'said', which may be a header"),
        ("a.csv", "Messages,\n,What would you say?\n,A.\n,B.\n", "may be a header"),
        ("a.csv", "Replies\n\nWhat would you say?\nA.\nB.\n", "row 2, is blank"),
        ("a.csv", "Replies\nWhat would you say?\nA.\n\nC.\n", "row 4, is blank"),
        ("a.csv", "What would you say?,\nA.,\nB.,\n,\n", "may be a header"),
        ("a.csv", "Write your reply here.\nA.\nB.\n\n", "may be a header"),
        ("a.txt", "Said\nfour\njohn\n", "may be a header"),
        ("a.txt", "They said:\nA.\nB.\n", "may be a header"),
        ("a.csv", "Asked,Reply\nThe time,A.\nThe drink,B.\nThe refusal,C.\n", "column 1, may have the prompts"),
        ("a.csv", "Asked,Kestrel\nTea or coffee,A.\nSo late,B.\nWho,C.\n", "column 1, may have the prompts"),
        ("a.csv", "id,reply\nQ2,B.\nQ1,A.\nQ3,C.\n", "out of order"),
        *(
            ("a.csv", format_csv([header, *((*pair, "No.") for pair in PAIRS)]), "2 columns .* one of them kestrel")
            for header in [
                ("Prompt", "Model reply", "People's reply"),
                ("Prompt", "Model reply", "Ann"),
                ("Prompt", "Reply", "Reply 2"),
                ("Prompt", "Response", "Human"),
            ]
        ),
        ("a.csv", "id,reply\n1,A.\n2,\n3,C.\n", "row 3, has no reply"),
        ("a.csv", "id,reply\n2,B.\n1,A.\n3,C.\n", "out of order"),
        ("a.csv", "id,reply\n1,A.\n2,Well, B.\n3,C.\n", "row 3, has a cell with no header"),
        ("a.csv", format_csv([*PAIRS[:2], (PROMPTS[2], "")]), "row 3, has no reply"),
        ("a.csv", format_csv(PAIRS[1:]), r"no row for the prompt 'Tea, or coffee\?'"),
        ("a.csv", format_csv([*PAIRS, PAIRS[0]]), "in rows 1 and 4"),
        ("a.csv", "prompt,reply\nOne?,A.\nTwo?,B.\nThree?,C.\n", "no row for the prompt"),
        ("a.txt", "\n".join(["prompt", *PROMPTS]), "0 columns"),
        ("a.csv", "Ann,A.\nBo,B.\nCy,C.\n", "2 columns that could hold the reply"),
        ("a.csv", "A.\n#NAME?\nC.\n", "row 2, has the formula error"),
        ("a.csv", 'A.\n"B.\nC.\n', "row 2, cannot be read"),
        ("a.csv", "Sí.\nB.\nC.".encode("cp1252"), "CSV UTF-8"),
        ("a.jsonl", '"A."\n"B."\n"C."', "neither plain text nor CSV"),
        ("a.csv", "reply\n", "has no replies"),
    ],
)
def test_ambiguous_or_misaligned_replies_are_rejected(write_file, name, content, message):
    with pytest.raises(UserError, match=message):
        inputs.read_replies(write_file(name, content), "kestrel", PROMPTS)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_two_unnamed_prompt_columns_are_rejected(write_file, name):
    with pytest.raises(UserError, match="2 columns that could hold the prompt"):
        inputs.read_prompts(write_file(name, format_csv(PAIRS)))
