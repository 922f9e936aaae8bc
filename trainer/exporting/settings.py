"""The export formats and their options. Importing this module is fast."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Self

from schemas.support.errors import UserError

ExportFormat = Literal["savedmodel", "huggingface", "peft", "gguf"]
ExportDtype = Literal["float32", "float16", "bfloat16", "q8_0"]

# The first dtype of each format is its default.
FORMAT_DTYPES: dict[ExportFormat, tuple[ExportDtype, ...]] = {
    "savedmodel": ("float32",),
    "huggingface": ("float32", "bfloat16"),
    "peft": ("float32",),
    "gguf": ("float16", "bfloat16", "q8_0", "float32"),
}


@dataclasses.dataclass(frozen=True)
class ExportSettings:
    format: ExportFormat
    dtype: ExportDtype
    methods: Sequence[str]  # the decoding methods of a SavedModel; empty for all

    @classmethod
    def resolve(
        cls, export_format: ExportFormat, dtype: ExportDtype | None, methods: str | Sequence[str] | None
    ) -> Self:
        """Validates the arguments, and applies the format's defaults."""
        if export_format not in FORMAT_DTYPES:
            raise UserError(f"unknown format {export_format!r}; choose from {', '.join(FORMAT_DTYPES)}")
        dtypes = FORMAT_DTYPES[export_format]
        if dtype and dtype not in dtypes:
            raise UserError(f"--format {export_format} has no --dtype {dtype}; choose from {', '.join(dtypes)}")
        if methods and export_format != "savedmodel":
            raise UserError("--methods applies only to --format savedmodel: omit it")
        return cls(export_format, dtype or dtypes[0], [methods] if isinstance(methods, str) else methods or [])
