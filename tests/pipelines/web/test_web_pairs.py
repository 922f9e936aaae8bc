import gzip

import pytest

from pipelines import web_pairs
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import run_mining
from tests.pipelines.web.helpers import DIALOGUE, DIALOGUE_PAIRS, make_interview, make_paragraphs, make_warc_response


def test_mines_a_directory_of_pages_and_archives(tmp_path):
    (tmp_path / "saved.html").write_text(make_interview(), encoding="utf-8")
    (tmp_path / "style.css").write_text("p { margin: 0 }")
    (tmp_path / "crawl.warc.gz").write_bytes(
        gzip.compress(make_warc_response(make_interview()) + make_warc_response("<p>Hello.</p>"))
    )
    result = run_mining(web_pairs.main, tmp_path, tmp_path)
    assert result.pairs == sorted(DIALOGUE_PAIRS)
    assert result.report.dropped == {"starts_conversation": 1, "duplicate": 4, "no_dialogue": 1}
    row = result.get_row(DIALOGUE[3])
    assert (row["history"], row["source"], row["link"]) == (DIALOGUE[:2], "web", "http://site.test/a")


def test_input_without_dialogue_raises_an_error_with_the_drop_reason(tmp_path):
    (tmp_path / "review.html").write_text(make_paragraphs("Pros: Light.", "Cons: Loud.", "Pros: Cheap.", "Cons: Slow."))
    with pytest.raises(UserError, match="no_dialogue"):
        run_mining(web_pairs.main, tmp_path, tmp_path)
