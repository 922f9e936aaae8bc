"""Adding a filter, and the declaration of drop reasons."""

import runpy
import sys
from pathlib import Path

import pytest

from pipelines.mining import filters
from pipelines.mining.filters import registry
from pipelines.mining.filters.base import FilterBatch, PairFilter, TextFilter
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.mining.user_function import UserFunction
from pipelines.sources.base import DELETION_REASONS, Conversation, Turn
from pipelines.sources.conversation_table import ConversationTable
from pipelines.sources.stackexchange.source import StackExchange
from tests.pipelines.mining_helpers import pair_conversations
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.stackexchange.dumps import make_answer, make_comment, make_question, write_site

TURN_FILTER = """
from pipelines.sources.kernels import match_pattern
from pipelines.mining.filters.base import {filter_type}

def filter_batch(batch):
    yield "all_caps", match_pattern(batch.texts, "^[A-Z ]+$")

FILTER = {filter_type}(filter_batch, reasons=("all_caps",))
"""
TEXT_FILTER = TURN_FILTER.replace("(batch)", "(texts, settings)").replace("batch.texts", "texts")


@pytest.mark.parametrize(
    ("template", "filter_type", "expected_responses", "is_sampled"),
    [
        (TURN_FILTER, "ResponseFilter", ["Why shout?", "Sorry."], True),
        (TURN_FILTER, "TurnFilter", ["Sorry."], True),
        (TURN_FILTER, "SensitiveTurnFilter", ["Sorry."], False),
        (TEXT_FILTER, "TextFilter", ["Sorry."], False),
    ],
    ids=["response", "turn", "sensitive_turn", "text"],
)
def test_new_filter_needs_one_file_and_one_registry_line(
    tmp_path, monkeypatch, request, template, filter_type, expected_responses, is_sampled
):
    (tmp_path / "all_caps.py").write_text(template.format(filter_type=filter_type))
    registry_code = Path(registry.__file__).read_text().replace("_NAMES = (\n", '_NAMES = (\n    "all_caps",\n')
    (tmp_path / "registry.py").write_text(registry_code)
    monkeypatch.setattr(filters, "__path__", [*filters.__path__, str(tmp_path)])
    edited_registry = runpy.run_path(str(tmp_path / "registry.py"), run_name=registry.__name__)
    request.addfinalizer(lambda: sys.modules.pop("pipelines.mining.filters.all_caps"))
    monkeypatch.setattr(registry, "FILTERS", edited_registry["FILTERS"])

    texts = ["Hello.", "GO AWAY", "Why shout?", "Sorry."]
    turns = [Turn(str(index), str(index - 1) if index else None, text) for index, text in enumerate(texts)]
    stats = MiningStats()
    ((_, batch),) = pair_conversations([Conversation("c", turns)], "test", MiningSettings("any"), stats)

    assert batch["response"].to_pylist() == expected_responses
    assert stats.dropped["all_caps"] == 1
    assert ("GO AWAY" in stats.samples.get("all_caps", ())) == is_sampled
    assert set(edited_registry["DROP_REASONS"]) - set(registry.DROP_REASONS) == {"all_caps"}


def test_every_filter_module_is_registered():
    modules = [path.stem for path in Path(registry.__file__).parent.glob("*.py") if "\nFILTER = " in path.read_text()]
    assert sorted(modules) == sorted(registry._MODULE_NAMES)


@pytest.mark.parametrize("filter_", registry.FILTERS, ids=registry._MODULE_NAMES)
def test_filter_yields_exactly_its_declared_reasons(filter_):
    items = frozenset({"x"})
    drop_if = UserFunction.parse("--drop_if", lambda texts: [False] * len(texts))
    settings = MiningSettings(
        min_score=0,
        block_words=items,
        exclude_authors=items,
        exclude_ids=items,
        drop_if=drop_if,
        drop_pair_if=drop_if,
        since="2024",
        answers_only=True,
        best_response=True,
    )
    turns = [Turn("0", None, "Hello."), *(Turn(reason, "0", "Hi.", drop=reason) for reason in DELETION_REASONS)]
    batch = FilterBatch(ConversationTable.from_objects([Conversation("c", turns)]), False, settings, MiningStats())
    arguments = (
        (batch.texts, settings)
        if isinstance(filter_, TextFilter)
        else (batch, list)
        if isinstance(filter_, PairFilter)
        else (batch,)
    )
    reasons = {reason for reason, _ in filter_.filter_batch(*arguments)}
    assert set(filter_.flags) <= set(filter_.reasons) <= reasons <= {*filter_.reasons, *DELETION_REASONS}


@pytest.mark.parametrize("reason", ["planted", "low_answer_score", "lost_context"])
def test_undeclared_source_reason_fails_the_test_that_emits_it(tmp_path, monkeypatch, reason):
    posts = [make_question(1, "Why?"), make_answer(2, 1, "No.", Score=-1), make_question(1000000001, "Fake?")]
    site = write_site(tmp_path, posts, [make_comment(1, 2, "Really?", 3)])
    monkeypatch.setattr(StackExchange, "drop_reasons", tuple(set(StackExchange.drop_reasons) - {reason}))
    with pytest.raises(AssertionError, match=rf"StackExchange\.drop_reasons lacks \['{reason}'\]"):
        read_source(StackExchange(), site)
