"""The schemas of tokenizer.json and tokenizer_config.json. Literal types reject the unsupported variants."""

from typing import Literal

import msgspec

from schemas.text.hub import ModelRepository


class _Normalizer(msgspec.Struct):
    type: Literal["Sequence", "NFC"]
    normalizers: list["_Normalizer"] = []

    @property
    def applies_nfc(self) -> bool:
        return self.type == "NFC" or any(child.applies_nfc for child in self.normalizers)


class _PreTokenizer(msgspec.Struct):
    type: Literal["Sequence", "ByteLevel", "Digits", "Split"]
    pretokenizers: list["_PreTokenizer"] = []
    use_regex: bool = True
    add_prefix_space: bool = False
    individual_digits: bool = True
    pattern: dict[str, str] = {}
    behavior: Literal["Isolated", "Removed"] = "Isolated"
    invert: bool = False

    def get_split_rules(self) -> tuple[str, ...]:
        """Returns each step that splits text: its regex, or else its type."""
        if self.type == "Sequence":
            return tuple(rule for child in self.pretokenizers for rule in child.get_split_rules())
        # Each supported regex matches all text, so removing what it does not match equals isolating what it does.
        if self.add_prefix_space or self.invert != (self.behavior == "Removed") or not self.individual_digits:
            return (f"{self.type} with unsupported options",)
        return (self.pattern.get("Regex", self.type),) if self.use_regex else ()


class _BpeModel(msgspec.Struct):
    type: Literal["BPE"]
    vocab: dict[str, int]
    merges: list[str | tuple[str, str]]
    ignore_merges: bool = False
    dropout: None = None
    unk_token: None = None
    continuing_subword_prefix: Literal[""] | None = None
    end_of_word_suffix: Literal[""] | None = None

    def get_merges(self) -> list[tuple[str, str]]:
        return [merge.partition(" ")[::2] if isinstance(merge, str) else merge for merge in self.merges]


class AddedToken(msgspec.Struct, frozen=True):
    content: str
    id: int = -1  # tokenizer_config.json has it as the key instead
    special: bool = False
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class TokenizerJson(msgspec.Struct):
    model: _BpeModel
    pre_tokenizer: _PreTokenizer
    added_tokens: list[AddedToken]
    normalizer: _Normalizer | None = None

    @classmethod
    def read(cls, repository: ModelRepository) -> "TokenizerJson":
        return repository.read_json("tokenizer.json", cls, "a byte-level BPE like that of SmolLM, Llama 3 or Qwen")


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class TokenizerConfig(msgspec.Struct):
    eos_token: str | AddedToken
    bos_token: str | AddedToken | None = None
    pad_token: str | AddedToken | None = None
    unk_token: str | AddedToken | None = None
    chat_template: str | list[_NamedTemplate] | None = None
    added_tokens_decoder: dict[int, AddedToken] = {}

    @classmethod
    def read(cls, repository: ModelRepository) -> "TokenizerConfig":
        return repository.read_json("tokenizer_config.json", cls, "a tokenizer")

    def get_named_tokens(self) -> dict[str, str]:
        """Returns the tokens that a chat template can refer to, by variable name."""
        tokens = {name: getattr(self, name) for name in ("eos_token", "bos_token", "pad_token", "unk_token")}
        return {name: token if isinstance(token, str) else token.content for name, token in tokens.items() if token}

    def get_templates(self) -> dict[str, str]:
        """Returns the chat templates by name."""
        if isinstance(self.chat_template, list):
            return {entry.name: entry.template for entry in self.chat_template}
        return {"default": self.chat_template} if self.chat_template else {}
