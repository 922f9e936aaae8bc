"""A job's report, dataset card and terminal output."""

import dataclasses
import json

import pytest

import pipelines
from pipelines.mining import dataset_card
from pipelines.shards.inputs import PairDirectory
from pipelines.sources.base import Broken, Conversation, Record, Source, Turn
from schemas.formats import pair
from schemas.support.errors import UserError
from schemas.support.settings import setting
from tests.pipelines.mining_helpers import read_mining_result

ENGLISH = ["Did you really walk all the way home in the rain?", "Yes, there was no other way to get there."]
GERMAN = ["Bist du wirklich im Regen nach Hause gelaufen?", "Ja, es gab leider keinen anderen Weg dorthin."]


class Exchange(Record):
    texts: list[str]


@dataclasses.dataclass(frozen=True)
class ScrapedSource(Source[Exchange]):
    name = expects = licence = terms = "test"
    record_type = Exchange
    glossary: str = setting("", "a path")

    def claims(self, file):
        return True

    def read(self, file):
        for line, texts in enumerate(json.loads(file.read_bytes()), 1):
            yield Exchange(str(line), texts) if texts else Broken(line, f"{file.path} has a gap")

    def assemble(self, records):
        turns = [Turn(str(n), str(n - 1) if n else None, text) for n, text in enumerate(records[0].texts)]
        yield Conversation(records[0].key, turns)


class CuratedSource(ScrapedSource):
    curated = True


def mine_exchanges(source, directory, exchanges, **settings):
    (file := directory / "in" / "site" / "talk.json").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(exchanges))
    pipelines.mine(source, directory / "in", directory / "pairs", overwrite=True, **settings)
    return read_mining_result(directory / "pairs")


def test_output_has_relative_paths_and_stderr_has_absolute_paths(tmp_path, capsys):
    result = mine_exchanges(ScrapedSource, tmp_path, [ENGLISH, None], glossary=tmp_path / "terms.txt")
    assert (result.report.inputs, result.report.settings["glossary"]) == (["../in"], "../terms.txt")
    assert result.report.broken == [pair.ParseFailure("../in/site/talk.json", 2, "../in/site/talk.json has a gap")]
    for file in result.output_directory.iterdir():
        assert tmp_path.name.encode() not in file.read_bytes()
    assert f"the first is {tmp_path}/in/site/talk.json, line 2" in capsys.readouterr().err


def test_curated_source_keeps_long_texts_links_and_all_languages(tmp_path):
    exchanges = [GERMAN, ["Where?", "https://example.org/map"], ["Why? " * 9_000 + "Well?", "So. " * 9_000 + "There."]]
    assert mine_exchanges(CuratedSource, tmp_path, exchanges).pairs == sorted(map(tuple, exchanges))
    with pytest.raises(UserError, match="no pairs are left"):
        mine_exchanges(ScrapedSource, tmp_path, exchanges)


@pytest.mark.parametrize("source", [ScrapedSource, CuratedSource])
def test_shard_job_reads_whether_a_source_is_curated(tmp_path, source):
    directory = mine_exchanges(source, tmp_path, [ENGLISH]).output_directory
    assert PairDirectory.open(str(directory)).is_curated == source.curated


def test_any_drop_from_a_curated_source_warns_with_its_flag(tmp_path, capsys):
    exchanges = [ENGLISH, ENGLISH, GERMAN, [ENGLISH[0], "Yes, you wetback."]]
    assert mine_exchanges(CuratedSource, tmp_path, exchanges, language="en").report.kept == 2
    stderr = capsys.readouterr().err
    assert "1 turn(s) were dropped as other_language; see --language" in stderr
    assert "1 turn(s) were dropped as slur; see --keep slur" in stderr


@pytest.mark.parametrize(("german_count", "has_warning"), [(1, False), (3, True)])
def test_language_filter_warns_when_it_drops_most_pairs(tmp_path, capsys, german_count, has_warning):
    report = mine_exchanges(ScrapedSource, tmp_path, [ENGLISH] * 2 + [GERMAN] * german_count).report
    assert f"{german_count}  other_language (see --language)" in dataset_card.format_summary(report, "pairs")
    assert ("--language" in capsys.readouterr().err) == has_warning
