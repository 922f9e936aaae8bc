"""Trains a vocabulary. The same texts in the same order always give the same vocabulary."""

import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import sentencepiece
import tensorflow as tf

from schemas.support.errors import UserError
from schemas.text import tokenizer
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from schemas.text.vocabulary import ESCAPED_SPACE_SYMBOL, SPACE_SYMBOL, SPECIAL_TOKENS, Unit, Vocabulary

_MAX_TEXT_CHARACTERS = 10_000  # SentencePiece aborts on a word of more than 65,535 characters.


def train_vocabulary(texts: Iterable[str], unit: Unit, max_size: int) -> Vocabulary:
    """`max_size` includes the special tokens. Subwords need about 400 or more, because each byte has a token."""
    if unit == "subword":
        return _train_sentencepiece(iter(texts), max_size)
    split_text = tokenizer.split_words if unit == "word" else tokenizer.split_characters
    counts = _count_tokens(iter(texts), split_text)
    tokens_by_frequency = sorted(counts, key=lambda token: (-counts[token], token))
    return Vocabulary(unit=unit, tokens=(*SPECIAL_TOKENS, *tokens_by_frequency)[:max_size])


def _count_tokens(texts: Iterator[str], split_text: Callable[[tf.Tensor], tf.RaggedTensor]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for batch in itertools.batched(texts, 4096, strict=False):
        tokens, _, occurrences = tf.unique_with_counts(split_text(tf.constant(batch)).flat_values)
        counts.update(dict(zip(map(bytes.decode, tokens.numpy()), occurrences.numpy().tolist(), strict=True)))
    return counts


def _train_sentencepiece(texts: Iterator[str], max_size: int) -> Vocabulary:
    sentencepiece.set_min_log_level(2)
    model = io.BytesIO()
    lossless_normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=[(SPACE_SYMBOL, ESCAPED_SPACE_SYMBOL)],
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=False,
    )
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text[:_MAX_TEXT_CHARACTERS] for text in texts),
            model_writer=model,
            # On dialogue, BPE trains ten times faster than the unigram model, and splits fewer words of a small corpus.
            model_type="bpe",
            split_by_unicode_script=False,  # "don't" is one token, not three; responses have 14% fewer tokens.
            vocab_size=max_size,
            hard_vocab_limit=False,
            pad_id=PAD_ID,
            eos_id=EOS_ID,
            unk_id=UNK_ID,
            bos_id=BOS_ID,
            byte_fallback=True,
            normalizer=lossless_normalizer,
            max_sentence_length=4 * _MAX_TEXT_CHARACTERS,
            num_threads=1,
        )
    except (RuntimeError, ValueError) as error:
        if "required_chars" not in str(error):
            raise
        raise UserError(
            f"{max_size} tokens cannot cover the 256 bytes and the corpus's characters: increase --vocabulary_size"
        ) from None
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = tuple(processor.id_to_piece(list(range(len(processor)))))
    return Vocabulary(unit="subword", tokens=tokens, sentencepiece_model=model.getvalue())
