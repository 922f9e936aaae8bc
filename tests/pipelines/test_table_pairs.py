import csv
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import pipelines
from pipelines import table_pairs
from pipelines.mining.memory_input import open_input_paths
from pipelines.mining.small_tables import is_too_small_to_split
from pipelines.sources.tables.source import Tables
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import read_mining_result, run_mining
from tests.pipelines.sources.tables.samples import encode_json_lines, make_chat, make_input_file, mine_tables

FAQ = Path(__file__).parents[2] / "examples/tables/faq.csv"


def test_example_gives_one_training_pair_per_row(tmp_path, capsys):
    with FAQ.open(newline="") as file:
        _, *rows = map(tuple, csv.reader(file))
    result = run_mining(table_pairs.main, tmp_path, FAQ)
    assert result.pairs == sorted(rows)
    assert str(FAQ.parent) not in str(result.report.settings)
    assert result.report.splits == {"train": len(rows), "validation": 0, "test": 0}
    assert capsys.readouterr().err.splitlines()[1:] == [
        "note: the input has fewer than 2,500 pairs, so all go to the train split; "
        "to hold some out, pass --validation_share or --test_share"
    ]


@pytest.mark.parametrize(
    ("header", "row", "row_count", "expected"),
    [
        ("q,a", "{0}?,{0}!", 2_499, True),
        ("q,a", "{0}?,{0}!", 2_500, False),
        ("q,a", "Same?,Same!", 3_000, True),
        ("q,a,split", "{0}?,{0}!,train", 3, False),
    ],
)
def test_small_table_has_few_distinct_pairs_and_no_split(header, row, row_count, expected):
    files = [make_input_file("a.csv", "\n".join([header, *map(row.format, range(row_count))]))]
    assert is_too_small_to_split(Tables().for_files(files), files) is expected


ROWS = [{"q": "Hi?", "a": "Hello.", "history": ["A", "B"]}, {"q": "Bye?", "a": None, "history": None}]


def test_mine_accepts_dataframe(tmp_path):
    pipelines.mine("table", pd.DataFrame(ROWS).set_index("q"), tmp_path / "pairs")
    assert read_mining_result(tmp_path / "pairs").pairs == [("Hi?", "Hello.")]


@pytest.mark.parametrize(
    "table", [ROWS, iter(ROWS), pa.Table.from_pylist(ROWS), pa.Table.from_pylist(ROWS).to_pandas()]
)
def test_in_memory_tables_give_same_rows(table):
    with open_input_paths(table, is_local_runner=True) as (path,):
        result = mine_tables({path: Path(path).read_bytes()})
    assert (result.pairs, result.rows["Hello."]["history"]) == ([("Hi?", "Hello.")], ["A", "B"])
    assert not Path(path).exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"q": ["Hi?"]}, "not of type dict"), ([], "empty"), (["a.csv", {}], "both paths"), (ROWS, "remote workers")],
)
def test_invalid_inputs_are_rejected(inputs, message):
    with pytest.raises(UserError, match=message), open_input_paths(inputs, is_local_runner=False):
        pass


@pytest.fixture(scope="module")
def original_result(tmp_path_factory):
    turns = ["system: Be brief.", 'user: It\'s "odd".', "assistant: How\nso?", "user: Café {}", "assistant: Fine."]
    rows = [
        make_chat(*[turn.format(index) for turn in turns], id=index, licence="CC0", score=index or None)
        for index in range(8)
    ]
    path = tmp_path_factory.mktemp("original") / "chats.jsonl"
    path.write_text(encode_json_lines(*rows))
    return run_mining(table_pairs.main, path.parent, path, "--responses", "all", "--test_share", 0.4)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("kept.parquet", pd.DataFrame.to_parquet),
        ("kept.csv", pd.DataFrame.to_csv),
        ("kept.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
    ],
)
def test_manually_filtered_pairs_round_trip(tmp_path, original_result, name, save):
    frame = pd.read_parquet(original_result.output_directory)
    save(frame[frame.response != "How\nso?"], tmp_path / name)

    def sort_remaining_rows(rows):
        return sorted((row for row in rows if row["response"] != "How\nso?"), key=str)

    result = run_mining(table_pairs.main, tmp_path, tmp_path / name)
    assert sort_remaining_rows(result.rows) == sort_remaining_rows(original_result.rows)
    assert len(result.rows) == 16
    assert {"train", "test"} <= {row["split"] for row in result.rows}


def test_dataset_splits_are_kept_and_missing_split_is_sampled(tmp_path, capsys):
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text(
            encode_json_lines(*[{"q": f"{split} {index}?", "a": split} for index in range(40)])
        )
    (tmp_path / "dataset_info.json").write_text('{"version": 1}')
    result = run_mining(table_pairs.main, tmp_path, tmp_path, "--validation_share", 0.3, "--test_share", 0.3)
    assignments = {(row["response"], row["split"]) for row in result.rows}
    assert assignments == {("train", "train"), ("train", "validation"), ("test", "test")}
    assert "prompt from 'q', response from 'a'" in capsys.readouterr().err
