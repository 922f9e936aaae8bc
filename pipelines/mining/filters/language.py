"""Drops conversations that are not in --language. Language identification is deterministic."""

import functools
from pathlib import Path

import langdetect
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pycld2

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter
from pipelines.mining.settings import ANY_LANGUAGE
from pipelines.sources.kernels import to_mask
from schemas.support.errors import UserError

# The sample is evenly spaced over the conversation and each turn is truncated, so that no single turn dominates.
_MAX_SAMPLE_TURNS, _MAX_TURN_CHARS = 6, 150
# With fewer letters, langdetect misclassifies more than a third of English exchanges ("Yeah. You okay?").
_MIN_LETTERS = 20
_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "zh-cn": "zh", "zh-tw": "zh"}


def filter_batch(batch: FilterBatch) -> DropMasks:
    if (language := batch.settings.language) != ANY_LANGUAGE:
        has_response = np.zeros(len(batch.conversations), bool)
        has_response[batch.conversation_indices[batch.is_response]] = True
        is_sampled = batch.is_usable & to_mask(batch.turns["preferred_id"].is_null())  # Not a rejected response.
        samples = _sample_conversations(batch, is_sampled & has_response[batch.conversation_indices])
        is_other_language = has_response.copy()
        is_other_language[has_response] = [not is_in_language(sample, language) for sample in samples]
        yield "other_language", is_other_language[batch.conversation_indices]


def validate_language_code(language: str) -> None:
    codes = {_ISO_CODES.get(code, code) for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
    if language not in codes | {ANY_LANGUAGE}:
        raise UserError(f"--language {language} is unknown; use an ISO 639-1 code such as en, or '{ANY_LANGUAGE}'")


def is_in_language(text: str, language: str) -> bool:
    """Uses pycld2 if its result is reliable, else langdetect (100 times slower). True if `text` is too short."""
    is_reliable, _, predictions = pycld2.detect(text, isPlainText=True)
    if is_reliable:
        return _ISO_CODES.get(predictions[0][1], predictions[0][1]) == language
    if sum(map(str.isalpha, text)) < _MIN_LETTERS:
        return True
    detector = _load_detector_factory().create()
    detector.n_trial = 3  # The default is 7. Each trial resamples, and further trials rarely change the result.
    detector.append(text)
    try:
        return any(_ISO_CODES.get(result.lang, result.lang) == language for result in detector.get_probabilities())
    except langdetect.LangDetectException:  # All letters are in URLs, or in a script that langdetect does not support.
        return False


def _sample_conversations(batch: FilterBatch, is_selected: np.ndarray) -> list[str]:
    """Returns one text for each conversation that has a selected turn."""
    rows = np.flatnonzero(is_selected)
    _, starts, counts = np.unique(batch.conversation_indices[rows], return_index=True, return_counts=True)
    strides = -(-counts // _MAX_SAMPLE_TURNS)
    sample_rows = rows[(np.arange(len(rows)) - starts.repeat(counts)) % strides.repeat(counts) == 0]
    texts = pc.utf8_slice_codeunits(batch.texts.take(sample_rows), 0, _MAX_TURN_CHARS).cast(pa.string())
    offsets = np.append(0, np.cumsum(-(-counts // strides)))
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), " ").to_pylist()


@functools.cache
def _load_detector_factory() -> langdetect.DetectorFactory:
    factory = langdetect.DetectorFactory()
    # For determinism: langdetect samples randomly, and by default loads its profiles in directory order.
    profiles = sorted(Path(langdetect.detector_factory.PROFILES_DIRECTORY).iterdir())
    factory.load_json_profile([profile.read_text(encoding="utf-8") for profile in profiles])
    factory.set_seed(0)
    return factory


FILTER = ResponseFilter(filter_batch, reasons=("other_language",), flags={"other_language": "--language"})
