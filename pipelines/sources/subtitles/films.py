"""Identifies the film, upload and disc of a subtitle file, and selects one upload per film."""

import collections
import hashlib
import posixpath
import re

import pycld2

from pipelines.sources.base import Record
from pipelines.sources.subtitles.cues import Cue

OTHER_UPLOAD = "other_upload"

# en/Comedy/2005/353_96576_131228_hitch.xml: language, film, upload, file.
_OPUS_2009_PATH = re.compile(r"(?:/([a-z_]{2,6})/(?:[^/]+/)?\d{1,4})?/(\d+)_(\d+)_(\d+)_[^/]*\.xml$")
# en/2001/209475/3331169.xml, or 3331169_1of2.xml: language, IMDb's id, upload, disc.
_OPUS_IMDB_PATH = re.compile(r"(?:/([a-z_]{2,6}))?/(?:\d{4}|0|unknown)/(\d[\d_]*)/(\d+)(?:_(\d+)of\d+)?\.xml$")
_DISC_NUMBER = re.compile(r" (?:(?:cd|dis[ck]|part|pt) ?(\d{1,2})|(\d) ?of ?\d)\b")
_TRACK_TAGS = re.compile(r"(?:\.(?:[a-z]{2,3}(?:-[a-z]{2,4})?|english)| ?\(\d\)| - copy)+$")
_RELEASE_TAGS = re.compile(
    r" (?:\d{3,4}p|blu ?ray|b[dr]rip|dvd(?:rip|scr)|hd(?:tv|rip)|web ?(?:rip|dl)|xvid|divx|[xh] ?26[45])\b.*"
)
_EPISODE = re.compile(r"([^\W\d_].*? s\d{1,2}) ?(e\d{1,3})\b")
_DATED_TITLE = re.compile(r"[^\W\d_].* (?:19|20)\d\d$")
_TAG_OR_WORD = re.compile(r"<[^<>]{1,200}>|\{[^{}]{1,200}\}|([^\W_]+)")


class Track(Record):
    """The cues of one file. All uploads of a film in one language have the same `key`."""

    language: str  # Empty if `film_id` is already language-specific.
    film_id: str  # Independent of the language and of the file's location.
    upload_id: str
    disc_number: int
    disc_count: int  # Above 1 only if the file's metadata declares it and its name does not identify the other discs.
    cues: list[Cue]


def build_track(path: str, cues: list[Cue], disc_number: int, disc_count: int) -> Track:
    """Builds a track, identifying the film by `path` (lowercase, without ".gz") or else by the text of `cues`."""
    if match := _OPUS_2009_PATH.search(path):
        return Track(f"{match[1]}/opus{match[2]}", match[1] or "", f"opus{match[2]}", match[3], int(match[4]), 1, cues)
    if match := _OPUS_IMDB_PATH.search(path):
        film_id = f"tt{match[2].zfill(7)}"
        disc_number, disc_count = (int(match[4]), 1) if match[4] else (disc_number, disc_count)
        return Track(f"{match[1]}/{film_id}", match[1] or "", film_id, match[3], disc_number, disc_count, cues)
    return _build_track_from_file_name(path, cues)


def build_content_keyed_track(cues: list[Cue]) -> Track:
    """Builds a track keyed by a hash of its words, so that copies match across names, formats and encodings."""
    film_id = hashlib.blake2b(_join_words(cues).encode(), digest_size=8).hexdigest()
    return Track(film_id, "", film_id, "", 1, 1, cues)


def select_longest_upload(tracks: list[Track]) -> list[Track]:
    """Returns the discs of the upload that has the most text."""
    uploads: dict[str, dict[int, Track]] = collections.defaultdict(dict)
    for track in sorted(tracks, key=lambda track: (-_count_characters(track), track.upload_id)):
        upload_key = track.upload_id if track.disc_count == 1 else f"of {track.disc_count}"
        uploads[upload_key].setdefault(track.disc_number, track)
    discs = max(uploads.values(), key=lambda discs: sum(map(_count_characters, _deduplicate_discs(discs))))
    return sorted(_deduplicate_discs(discs), key=lambda track: track.disc_number)


def _deduplicate_discs(discs: dict[int, Track]) -> list[Track]:
    """Removes discs whose text a larger disc contains. OPUS also labels two concatenated discs "2/2"."""
    unique_tracks: list[Track] = []
    seen_texts: set[str] = set()
    for track in discs.values():
        texts = {cue.text for cue in track.cues} if len(discs) > 1 else set()
        if not unique_tracks or 2 * len(texts & seen_texts) <= len(texts):
            unique_tracks.append(track)
            seen_texts |= texts
    return unique_tracks


def _build_track_from_file_name(path: str, cues: list[Cue]) -> Track:
    """Parses a file name such as "The.Film.1999.720p.BluRay.CD2.en.srt"."""
    directory, file_name = posixpath.split(path)
    stem, extension = posixpath.splitext(file_name)
    disc_match = _DISC_NUMBER.search(_normalize_separators(stem))
    title = _RELEASE_TAGS.sub("", _DISC_NUMBER.sub("", _normalize_separators(_TRACK_TAGS.sub("", stem)))).strip()
    # "Heat 1995" identifies a film globally, "Heat CD1" within its directory, and "English.srt" or "01.srt" not at all.
    if episode := _EPISODE.search(title):
        group = film_id = title[: episode.end(1)] + episode[2]
    elif _DATED_TITLE.search(title):
        group = film_id = title
    elif disc_match:
        group, film_id = f"{directory}/{title}", title or posixpath.basename(directory)
    else:
        return build_content_keyed_track(cues)
    language = pycld2.detect(_join_words(cues), bestEffort=True)[2][0][1]
    upload_id = _DISC_NUMBER.sub("", _normalize_separators(stem)) + extension
    disc_number = int(disc_match[1] or disc_match[2]) if disc_match else 1
    return Track(f"{language}/{group}", language, film_id, upload_id, disc_number, 1, cues)


def _normalize_separators(name: str) -> str:
    """Returns the words of `name`, each preceded by a space."""
    return " " + " ".join(re.findall(r"[^\W_]+", name))


def _join_words(cues: list[Cue]) -> str:
    return " ".join(filter(None, _TAG_OR_WORD.findall(" ".join(cue.text for cue in cues))))


def _count_characters(track: Track) -> int:
    return sum(len(cue.text) for cue in track.cues)
