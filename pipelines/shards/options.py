"""The shard job's flags, and their resolution to a `ShardConfig`."""

import dataclasses

from pipelines.shards.config import MAX_TOKENS, MAX_WEIGHT, ShardConfig
from schemas.support.errors import UserError
from schemas.support.settings import setting
from schemas.text import hub, pretrained
from schemas.text.conversation import MAX_HISTORY
from schemas.text.vocabulary import Unit, Vocabulary

DEFAULT_VOCABULARY_SIZE = 8000


@dataclasses.dataclass(frozen=True)
class ShardOptions:
    """The flags as the user set them. The default of an option that is None depends on the others."""

    weights: tuple[float, ...] = setting(
        (),
        "sampling weight of each --input: 0.25 keeps a quarter of its training pairs, 2 writes each twice (default: 1)",
        minimum=0,
        maximum=MAX_WEIGHT,
        metavar="W",
    )
    shares: tuple[float, ...] = setting(
        (),
        "instead of --weights, each --input's relative share of the supervised training tokens, such as 0.8 0.2",
        minimum=0,
        metavar="S",
    )
    pretrained: str | None = setting(
        None,
        f"use the tokenizer of the pretrained model that trainer.task will fine-tune: {', '.join(hub.MODEL_ALIASES)}, "
        f"another Hugging Face Hub id, or a directory (with no value: {hub.DEFAULT_MODEL})",
        metavar="NAME_OR_DIR",
        const=hub.DEFAULT_MODEL,
    )
    vocabulary: str | None = setting(
        None, "reuse the tokenizer in the vocabulary.json of a shard or job directory", metavar="FILE"
    )
    unit: Unit | None = setting(None, "type of tokenizer to train; subword is SentencePiece BPE (default: subword)")
    vocabulary_size: int | None = setting(
        None, f"maximum size of the trained vocabulary (default: {DEFAULT_VOCABULARY_SIZE})", minimum=5, maximum=500_000
    )
    glimpse_length: int | None = setting(
        None,
        "target tokens per glimpse (K); 0 writes no glimpse records (default: 10; 0 for char or a chat model)",
        minimum=0,
        maximum=MAX_TOKENS,
    )
    max_prompt_tokens: int | None = setting(
        None,
        "prompt truncation length; truncation removes the oldest turns, then the middle of the last (default: "
        f"{MAX_TOKENS} for tables; otherwise 64 to 256, to cover 90%% of each input's prompts, twice that with "
        "history, and four times that for char)",
        minimum=1,
        maximum=MAX_TOKENS,
    )
    max_response_tokens: int | None = setting(
        None,
        f"drop pairs with a longer response (default: {MAX_TOKENS} for tables; otherwise 128 to 512, to cover 99%% of "
        "each input's responses, and four times that for char)",
        minimum=1,
        maximum=MAX_TOKENS,
    )
    max_characters: int | None = setting(None, "drop pairs whose prompt or response has more characters", minimum=1)
    history: int | None = setting(
        None,
        "maximum number of turns before the prompt (default: all stored turns for a chat model, otherwise 0)",
        minimum=0,
        maximum=MAX_HISTORY,
    )
    system: str | None = setting(
        None, "system prompt for the pairs without their own; needs a chat model", metavar="TEXT"
    )
    keep_near_duplicates: bool = setting(
        False, "limit deduplication to exact matches, and keep pairs that differ only in case or a few words"
    )

    def load_vocabulary(self) -> Vocabulary | None:
        """Returns the vocabulary that --vocabulary or --pretrained names, or None if the job must train one."""
        from schemas.support import storage

        if self.vocabulary is None:
            return None if self.pretrained is None else pretrained.load_vocabulary(self.pretrained)
        if self.pretrained is not None:
            raise UserError("--vocabulary and --pretrained are mutually exclusive: remove one")
        if not storage.is_file(self.vocabulary):
            raise UserError(f"--vocabulary {self.vocabulary} is not a file: pass the path of a vocabulary.json")
        return Vocabulary.read(self.vocabulary)

    def resolve_config(self, vocabulary: Vocabulary | None) -> ShardConfig:
        if vocabulary and (self.vocabulary_size or self.unit not in (None, vocabulary.unit)):
            flag = "--vocabulary" if self.vocabulary else "--pretrained"
            raise UserError(
                f"{flag} has {vocabulary.size:,} {vocabulary.unit} tokens: remove --unit and --vocabulary_size"
            )
        if self.shares and self.weights:
            raise UserError("--shares and --weights are mutually exclusive: remove one")
        if self.shares and not any(self.shares):
            raise UserError("every value of --shares is 0: increase one")
        spec = pretrained.get_model_type_spec(vocabulary)
        if self.system and not spec.is_decoder_only:
            raise UserError("--system needs a decoder-only model: add --pretrained smollm2-135m, or another chat model")
        unit = vocabulary.unit if vocabulary else self.unit or "subword"
        default_glimpse_length = 0 if unit == "char" else spec.default_glimpse_length
        default_history = MAX_HISTORY if spec.is_decoder_only else 0
        return ShardConfig(
            shares=self.shares,
            unit=unit,
            vocabulary_size=self.vocabulary_size or DEFAULT_VOCABULARY_SIZE,
            glimpse_length=default_glimpse_length if self.glimpse_length is None else self.glimpse_length,
            max_prompt_tokens=self.max_prompt_tokens,
            max_response_tokens=self.max_response_tokens,
            max_characters=self.max_characters,
            history=default_history if self.history is None else self.history,
            system=(self.system or "").strip(),
            keep_near_duplicates=self.keep_near_duplicates,
            is_chat_model=spec.is_decoder_only,
            always_keeps_line_breaks=spec.always_keeps_line_breaks,
            counts_unknown_characters=spec.counts_unknown_characters,
        )
