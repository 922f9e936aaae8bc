"""Runs a source without Beam or the shared filters."""

import collections
import dataclasses

from pipelines.sources.base import Broken, Skipped
from pipelines.sources.files import InputFile


@dataclasses.dataclass
class ReadResult:
    conversations: list
    skipped: collections.Counter
    broken: list

    @property
    def turns(self):
        return [turn for conversation in self.conversations for turn in conversation.turns if not turn.context_only]

    @property
    def texts(self):
        return [turn.text for turn in self.turns]

    @property
    def pairs(self):
        pairs = []
        for conversation in self.conversations:
            usable_turns = {turn.id: turn for turn in conversation.turns if not turn.drop}
            responses = [turn for turn in usable_turns.values() if not turn.context_only and not turn.prompt_only]
            pairs += [
                (usable_turns[turn.parent_id].text, turn.text) for turn in responses if turn.parent_id in usable_turns
            ]
        return pairs


def read_source(source, *paths):
    result, records_by_key = ReadResult([], collections.Counter(), []), collections.defaultdict(list)
    files = [InputFile.local(path) for path in paths if path.is_file()]
    files += filter(
        source.claims,
        (InputFile.local(child) for path in paths for child in sorted(path.rglob("*")) if child.is_file()),
    )

    def route_items(items, collect):
        for item in items:
            if isinstance(item, Broken):
                result.broken.append(item)
            elif isinstance(item, Skipped):
                result.skipped[item.reason] += item.count
            else:
                collect(item)

    for file in files:
        part_count = source.parts(file)
        for part in range(part_count):
            items = source.read(dataclasses.replace(file, part=part, parts=part_count))
            route_items(items, lambda record: records_by_key[record.key].append(record))
    for records in records_by_key.values():
        route_items(source.assemble(records), result.conversations.append)
    return result
