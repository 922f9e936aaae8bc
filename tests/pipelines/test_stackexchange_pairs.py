from pipelines import stackexchange_pairs
from tests.pipelines.mining_helpers import run_mining
from tests.pipelines.sources.stackexchange.dumps import (
    HOST,
    make_answer,
    make_comment,
    make_question,
    write_archive,
    write_site,
)

QUESTION, ANSWER = "Should the milk go into the cup first?", "It should not, because you cannot judge the colour."


def test_overlapping_archive_and_directory_give_each_pair_once_with_credit(tmp_path):
    posts = [make_question(1, QUESTION, CreationDate="2015-01-01"), make_answer(2, 1, f"<p>{ANSWER}</p>", Score=7)]
    comments = [
        make_comment(1, 2, "Why does the colour matter?", 3),
        make_comment(2, 2, "@Cleo Write to bob@tea.test", 2),
    ]
    site = write_site(tmp_path / HOST, posts, comments, {1: "Ann", 2: "Bob", 3: "Cleo"})
    write_archive(tmp_path / f"{HOST}.7z", *site.iterdir())

    result = run_mining(stackexchange_pairs.main, tmp_path, tmp_path)

    assert [prompt for prompt, _ in result.pairs] == [ANSWER, QUESTION, "Why does the colour matter?"]
    assert "tea.test" not in str(result.rows)
    assert result.report.dropped == {"duplicate": 4, "starts_conversation": 1}
    assert {row["conversation_id"] for row in result.rows} == {f"{HOST}/1"}
    row = result.get_row(ANSWER)
    assert (row["link"], row["score"], row["community"]) == (f"https://{HOST}/a/2", 7, HOST)
    assert row["licence"] == "CC BY-SA 3.0; CC BY-SA 4.0"
    assert row["credit"] == f"Ann (https://{HOST}/users/1); Bob (https://{HOST}/users/2)"


def test_long_accepted_self_answer_is_kept_and_its_comments_have_the_title_as_history(tmp_path):
    long_answer = " ".join([ANSWER] * 50)
    posts = [
        make_answer(2, 1, long_answer, user_id=1),
        make_question(1, QUESTION, "I was told so.", AcceptedAnswerId=2),
    ]
    site = write_site(tmp_path / HOST, posts, [make_comment(1, 2, "Why does the colour matter?", 3)])
    result = run_mining(stackexchange_pairs.main, tmp_path, site)
    assert result.get_row(long_answer)["accepted"]
    assert result.get_row("Why does the colour matter?")["history"] == [QUESTION]
