"""Writes and reads the JSON files that carry a `format_version`."""

import msgspec

from schemas.support.errors import UserError


class _Header(msgspec.Struct):
    format_version: int


def encode_json(record: msgspec.Struct, indent: int = 2) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=indent) + b"\n"


def decode_json[Record](data: bytes, record_type: type[Record], path: str, max_version: int, hint: str) -> Record:
    """Parses `data`, and names `path` and `hint` in any error.

    The version is checked first, because a newer format may have entirely different fields.
    """
    try:
        version = msgspec.json.decode(data, type=_Header).format_version
        if version > max_version:
            raise UserError(
                f"{path} has format version {version}, but this release supports up to {max_version}: upgrade Glimpse"
            )
        return msgspec.json.decode(data, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is corrupt ({error}): {hint}") from None
