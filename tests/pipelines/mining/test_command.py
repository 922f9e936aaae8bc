import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import reddit_pairs
from pipelines.mining import serialization
from pipelines.mining.inputs import plan_tasks
from pipelines.runtime import shuffle
from pipelines.sources.files import InputFile
from pipelines.sources.reddit.source import Reddit
from schemas.formats import pair
from schemas.support import cli
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import read_mining_result
from tests.pipelines.sources.reddit.dumps import (
    THREAD,
    THREAD_PAIRS,
    encode_json_lines,
    generate_threads,
    mine_files,
    mine_rows,
    write_dump,
)

MIN_SPLIT_BYTES = "pipelines.sources.rows._MIN_PART_BYTES"


def count_tasks(path):
    return len(plan_tasks(Reddit(), [InputFile.local(path)]))


def run_command(input_path, output, *flags):
    reddit_pairs.main(["--input", str(input_path), "--output", str(output), *flags])


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_output_has_card_and_report_without_usernames(tmp_path, capsys):
    (authors_file := tmp_path / "opted_out.txt").write_text("u/Juniper\r\n\r\n", "utf-8-sig")
    rows = [*THREAD, THREAD[3] | {"id": "d", "author": "juniper"}]
    result = mine_rows(
        tmp_path,
        rows,
        "--exclude_authors",
        f"@{authors_file}",
        "--exclude_ids",
        "t1_c",
        "--history",
        "0",
        "--block_subreddits",
        "u_juniper",
    )

    assert sorted(read_directory(result.output_directory)) == [
        "_dataset_card.md",
        "_report.files",
        "_report.json",
        "train-00000.parquet",
    ]
    assert result.report.dropped == {"excluded_author": 1, "excluded_id": 1, "starts_conversation": 1}
    assert [row["history"] for row in result.rows] == [[], []]
    card_text = (result.output_directory / pair.CARD_FILE).read_text()
    for expected in ["`dump.jsonl`", "Data API terms", "| train | 2 |", "| excluded_id | 1 |", "- history: `0`"]:
        assert expected in card_text
    all_output = f"{card_text} {result.report} {result.rows}".lower()
    assert not [name for name in ("juniper", "wren", "opal") if name in all_output]
    assert "too few conversations to fill the validation split" in capsys.readouterr().err


def test_pairs_and_splits_are_independent_of_workers_files_and_buckets(tmp_path, monkeypatch):
    rows, split_flags = generate_threads(200), ["--validation_share", "0.2", "--test_share", "0.2"]
    single_worker = mine_rows(tmp_path, rows, *split_flags)
    assert min(single_worker.report.splits.values()) > 40
    assert len({(row["conversation_id"], row["split"]) for row in single_worker.rows}) == 200

    for index in range(3):
        write_dump(tmp_path / "parts" / f"RC_{index}", rows[::-1][index::3])
    monkeypatch.setattr(shuffle, "_CHUNK_BYTES_RANGE", (5_000, 5_000))
    monkeypatch.setattr(shuffle, "MAX_BUCKET_BYTES", 20_000)
    monkeypatch.setattr(serialization, "_SLICE_BYTES", 2_000)
    parallel = mine_files(
        tmp_path, tmp_path / "parts", *split_flags, "--direct_num_workers", "3", "--runner", "DirectRunner"
    )
    assert len(parallel.report.files) > len(single_worker.report.files)
    assert sorted(parallel.rows, key=str) == sorted(single_worker.rows, key=str)
    assert (parallel.report.dropped, parallel.report.lengths) == (
        single_worker.report.dropped,
        single_worker.report.lengths,
    )


def test_splitting_a_large_file_preserves_line_numbers(tmp_path, monkeypatch):
    lines = encode_json_lines(generate_threads(30)).splitlines()
    lines[70:70] = [b"", b"{oops " + b"x" * 500, b"\xff\xfe"]
    (dump := tmp_path / "RC_1").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    expected = mine_files(tmp_path, dump, "--max_broken_share", "0.1")
    assert [record.line for record in expected.report.broken] == [72, 73]
    for split_bytes in (400, 5_000):
        monkeypatch.setattr(MIN_SPLIT_BYTES, split_bytes)
        assert count_tasks(dump) > 1
        result = mine_files(tmp_path, dump, "--max_broken_share", "0.1")
        assert (result.rows, result.report) == (expected.rows, expected.report)


def test_only_splittable_formats_are_split(tmp_path, monkeypatch):
    comments = [
        {key: row[key] for key in ("id", "link_id", "parent_id", "body")}
        for row in generate_threads(30)
        if "body" in row
    ]
    pq.write_table(pa.Table.from_pylist(comments), tmp_path / "dump.parquet", row_group_size=40)
    (tmp_path / "dump.json").write_text(json.dumps(comments, indent=1))
    (tmp_path / "RC_16").write_text(encode_json_lines(comments).decode(), "utf-16")
    monkeypatch.setattr(MIN_SPLIT_BYTES, 500)
    assert count_tasks(tmp_path / "dump.parquet") > 3
    assert count_tasks(tmp_path / "dump.json") == count_tasks(tmp_path / "RC_16") == 1
    parquet_rows, json_rows, utf16_rows = (
        mine_files(tmp_path, tmp_path / name).rows for name in ("dump.parquet", "dump.json", "RC_16")
    )
    assert parquet_rows == json_rows == utf16_rows


def test_overlapping_inputs_are_read_once(tmp_path, capsys):
    directory = tmp_path / "dumps [2015]"
    dump = write_dump(directory / "deep" / "RC_2015-04", THREAD)
    (directory / "notes.txt").write_text("Not a dump.")
    (directory / "._RC_2015-04.json").write_bytes(b"\0\5")
    result = mine_files(tmp_path, [dump, dump, directory, tmp_path / "dum*", tmp_path / "**" / "RC_*"])
    assert (result.pairs, result.report.input) == (THREAD_PAIRS, len(THREAD))
    assert "skipping 1 unsupported file(s)" in capsys.readouterr().err


def test_broken_records_are_reported_and_fail_the_job_above_the_limit(tmp_path):
    (dump := tmp_path / "RC_1").write_bytes(encode_json_lines(THREAD[:2]) + b"{oops\n" + encode_json_lines(THREAD[2:]))
    result = mine_files(tmp_path, dump)
    assert (result.pairs, result.report.dropped["broken"]) == (THREAD_PAIRS, 1)
    assert result.report.broken == [pair.ParseFailure(f"../{tmp_path.name}/RC_1", 3, "not JSON")]

    dump.write_bytes(dump.read_bytes() + b"{oops\n")
    with pytest.raises(UserError, match=r"2 of 6 records are broken.*RC_1, line 3: not JSON$"):
        mine_files(tmp_path, dump)
    assert mine_files(tmp_path, dump, "--max_broken_share", "0.5").pairs == THREAD_PAIRS


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "nothing/*.zst"], r"--input nothing/\*.zst matches no file"),
        (["--input", "films"], "--input films has no Reddit dumps"),
        (["--language", "fr"], r"no pairs are left after filtering \(other_language 3.*see --language$"),
        (["--language", "english"], "--language english is unknown"),
        (["--min_scor", "2"], "unrecognized arguments: --min_scor 2"),
        (["--direct_num_workers", "two"], "--direct_num_workers: invalid int"),
        (["--runner", "FastRunner"], "FastRunner"),
        (["--test_share", "0.98"], "must be below 1"),
        (["--block_words", "words.txt"], "@ before the name of a file"),
        (["--output", "RC_1"], "RC_1 is a file"),
    ],
)
def test_invalid_flag_raises_one_line_error_and_writes_nothing(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_dump(tmp_path / "films" / "film.srt", [])
    with pytest.raises(UserError, match=message) as error:
        run_command(write_dump(tmp_path / "RC_1", THREAD), "pairs", *flags)
    assert "\n" not in str(error.value)
    assert not (tmp_path / "pairs").exists()


def test_worker_error_is_the_only_output(tmp_path):
    (dump := tmp_path / "RC_1.gz").write_bytes(gzip.compress(encode_json_lines(THREAD))[:-9])
    flags = ["--input", dump, "--output", tmp_path / "pairs", "--direct_num_workers=2"]
    process = subprocess.run([sys.executable, "-m", "pipelines.reddit_pairs", *flags], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert process.stderr.startswith(f"error: {dump} is ")
    assert not (tmp_path / "pairs").exists()


def test_help_does_not_import_beam():
    command = [sys.executable, "-X", "importtime", "-m", "pipelines.reddit_pairs", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--block_subreddits" in process.stdout
    assert "apache_beam" not in process.stderr


def test_output_is_replaced_only_with_overwrite_and_on_success(tmp_path):
    output = tmp_path / "pairs [1]"
    run_command(write_dump(tmp_path / "old" / "RC_1", generate_threads(30)), output, "--test_share", "0.5")
    (output / "notes.md").write_text("Mine.")
    original_files = read_directory(output)
    assert "test-00000.parquet" in original_files

    new_dump = write_dump(tmp_path / "RC_2", THREAD)
    with pytest.raises(UserError, match="pass --overwrite"):
        run_command(new_dump, output)
    with pytest.raises(UserError, match="no pairs are left"):
        run_command(new_dump, output, "--overwrite", "--min_score", "99")
    assert read_directory(output) == original_files

    run_command(new_dump, output, "--overwrite")
    assert read_directory(output).keys() == original_files.keys() - {"test-00000.parquet", "validation-00000.parquet"}
    (output / "notes.md").unlink()
    assert read_mining_result(output).pairs == THREAD_PAIRS


def test_output_directory_inside_the_input_is_not_read(tmp_path):
    write_dump(tmp_path / "RC_1", THREAD)
    run_command(tmp_path, tmp_path / "pairs")
    run_command(tmp_path, tmp_path / "pairs", "--overwrite")
    assert read_mining_result(tmp_path / "pairs").pairs == THREAD_PAIRS


def test_report_with_newer_format_version_is_rejected():
    with pytest.raises(UserError, match="has format version 3"):
        pair.Report.from_json(b'{"format_version": 3}', "_report.json")


def test_error_escapes_file_name(tmp_path):
    with pytest.raises(SystemExit) as error:
        cli.run_command(lambda: run_command("a\x1b[2J\n\u202e.zst", tmp_path / "pairs"))
    assert error.value.code == r"error: --input a\x1b[2J\n\u202e.zst matches no file"
