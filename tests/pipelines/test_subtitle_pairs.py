import pytest

from pipelines import subtitle_pairs
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import run_mining
from tests.pipelines.sources.subtitles.factories import make_srt, write_file


def make_cues(count):
    return [f"- Where is the house at number {n}?\n- It is the one with {n} windows." for n in range(count)]


def test_plain_text_fills_all_three_splits(tmp_path):
    input_path = write_file(tmp_path / "en.txt", "\n".join(make_cues(5000)))
    result = run_mining(subtitle_pairs.main, tmp_path, input_path)
    assert all(result.report.splits.values())
    assert result.report.kept == 5000
    assert result.get_row("It is the one with 7 windows.")["prompt"] == "Where is the house at number 7?"


def test_broken_fraction_is_computed_over_cues(tmp_path):
    content = make_srt(*make_cues(300))
    path = write_file(tmp_path / "few.srt", content.replace("--> 00", "--> ??", 2))
    report = run_mining(subtitle_pairs.main, tmp_path, path).report
    assert (report.kept, [broken.line for broken in report.broken]) == (298, [2, 7])
    with pytest.raises(UserError, match=r"30 of 300 records are broken.*many\.srt"):
        run_mining(
            subtitle_pairs.main, tmp_path, write_file(tmp_path / "many.srt", content.replace("--> 00", "--> ??", 30))
        )
