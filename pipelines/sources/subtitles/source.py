"""The `Source` for subtitle files."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Literal, override

from pipelines.sources.base import Broken, Conversation, Skipped, Source, Turn
from pipelines.sources.files import InputFile
from pipelines.sources.subtitles import formats
from pipelines.sources.subtitles.films import OTHER_UPLOAD, Track, select_longest_upload
from pipelines.sources.subtitles.repair import repair_cues
from pipelines.sources.subtitles.turns import build_turns
from pipelines.sources.subtitles.utterances import Utterance, extract_utterances
from schemas.support.settings import setting

_ZIP_PART_BYTES = 8 << 20
_MAX_ZIP_PARTS = 128  # Each part reads the zip's entire index, which takes seconds for English OPUS.


@dataclasses.dataclass(frozen=True)
class Subtitles(Source[Track]):
    """Pairs each speaker's turn with the next speaker's turn."""

    name = "subtitles"
    expects = "subtitles (.srt, .vtt, .ass, or OPUS's .xml, .txt, .zip or .tar.gz)"
    licence = "Subtitles and the scripts that they follow belong to their authors. OPUS grants no licence to them."
    terms = (
        "Check that you may use them where you are. OPUS asks its users to link to opensubtitles.org and to cite "
        "Lison and Tiedemann (2016)."
    )
    record_type = Track
    requirements = ("lxml",)
    drop_reasons = ("advert", "garbled", "other_upload", "part_of_a_sentence", "sound_or_song")
    # Splits are assigned per film, so with a few dozen films the default fractions often leave a split empty.
    shared_defaults: ClassVar = {"validation_share": 0.05, "test_share": 0.05}

    speaker_changes: Literal["marked", "likely", "any"] = setting(
        "likely",
        "speaker change detection: 'marked' requires a dash or a speaker label; 'likely' also accepts replies "
        "predicted from the text and timing; 'any' assumes a change at every cue that starts a sentence",
    )
    max_silence: float = setting(4.0, "maximum gap between a prompt and its response", minimum=0, metavar="SECONDS")

    @override
    def claims(self, file: InputFile) -> bool:
        return file.suffix in formats.ARCHIVE_SUFFIXES or formats.is_subtitle_file(file)

    @override
    def parts(self, file: InputFile) -> int:
        return min(1 + file.size // _ZIP_PART_BYTES, _MAX_ZIP_PARTS) if file.suffix == ".zip" else 1

    @override
    def weight(self, record: Track) -> int:
        return len(record.cues)

    @override
    def read(self, file: InputFile) -> Iterator[Track | Broken | Skipped]:
        return formats.read_archive(file) if file.suffix in formats.ARCHIVE_SUFFIXES else formats.read_file(file)

    @override
    def assemble(self, records: list[Track]) -> Iterator[Conversation | Skipped]:
        discs = select_longest_upload(records)
        if unused_cue_count := sum(len(track.cues) for track in records) - sum(len(track.cues) for track in discs):
            yield Skipped(OTHER_UPLOAD, unused_cue_count)
        turns: list[Turn] = []
        for disc_number, disc in enumerate(discs, 1):
            items = list(extract_utterances(repair_cues(disc.cues)))
            yield from (item for item in items if isinstance(item, Skipped))
            utterances = [item for item in items if isinstance(item, Utterance)]
            turns += build_turns(utterances, f"{disc.language}{disc_number}-", self.speaker_changes, self.max_silence)
        yield Conversation(discs[0].film_id, turns)
