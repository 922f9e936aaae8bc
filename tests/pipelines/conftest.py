import functools

import pytest

from pipelines.sources.base import Conversation, Skipped
from pipelines.sources.conversation_table import ConversationTable
from pipelines.sources.registry import SOURCES, get_source_class


def get_emitted_reasons(item):
    match item:
        case Skipped():
            return {item.reason}
        case Conversation():
            return {item.drop, *(reason for turn in item.turns for reason in (turn.drop, turn.prompt_only))} - {None}
        case ConversationTable():
            columns = (item.conversations["drop"], item.turns["drop"], item.turns["prompt_only"])
            return {reason for column in columns for reason in column.drop_null().unique().to_pylist()}
    return set()


def wrap_with_reason_check(hook):
    @functools.wraps(hook)
    def call_hook(source, *args):
        def check_item(item):
            undeclared = get_emitted_reasons(item).difference(source.drop_reasons)
            assert not undeclared, f"{type(source).__name__}.drop_reasons lacks {sorted(undeclared)}"
            return item

        result = hook(source, *args)
        return check_item(result) if isinstance(result, ConversationTable) else map(check_item, result)

    return call_hook


@pytest.fixture(scope="package", autouse=True)
def declared_drop_reasons():
    """Fails any test in which a built-in source emits a reason that is missing from its `drop_reasons`."""
    with pytest.MonkeyPatch.context() as patch:
        for source_type in map(get_source_class, SOURCES):
            if source_type.drop_reasons:  # tests/test_manual.py checks that none is empty.
                patch.setattr(source_type, "read", wrap_with_reason_check(source_type.read))
                patch.setattr(source_type, "assemble", wrap_with_reason_check(source_type.assemble))
        yield
