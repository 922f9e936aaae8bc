"""The settings of the model server."""

import dataclasses
import os
import re
from collections.abc import Iterable

from schemas.support.errors import UserError
from schemas.support.settings import setting
from trainer.pages.address import Address, declare_port_setting

API_KEY_VARIABLE = "GLIMPSE_API_KEY"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _parse_origins(values: Iterable[object]) -> tuple[str, ...]:
    """Returns each origin as a browser writes it in the Origin header, which is compared as a string."""
    origins = []
    for value in values:
        origin = str(value).lower().removesuffix("/")
        if not re.fullmatch(r"\*|[a-z][a-z\d+.-]*://(?:[a-z\d_.-]+|\[[a-f\d:]+\])(?::\d+)?", origin):
            raise UserError(
                f"--allow_origin must be SCHEME://HOST[:PORT], such as http://localhost:3000, not {value!r}"
            )
        origins.append(origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], "")))
    return tuple(origins)


@dataclasses.dataclass(frozen=True)
class ServerConfig(Address):
    port: int = declare_port_setting(8501)
    api_key: str | None = setting(
        None,
        f"bearer token that clients must send; set {API_KEY_VARIABLE} to hide it from the process list",
        metavar="KEY",
    )
    allow_origin: tuple[str, ...] = setting(
        (),
        "origins whose web pages may call the server (CORS), such as http://localhost:3000; * requires an API key",
        metavar="ORIGIN",
        parse=_parse_origins,
    )
    batch_size: int = setting(
        32, "maximum rows per batch; up to twice as many run concurrently", minimum=1, maximum=65536
    )
    max_rows: int = setting(256, "maximum rows in the request queue", minimum=1, maximum=65536)

    def __post_init__(self) -> None:
        # An empty key usually comes from an unset shell variable, and must not disable authentication.
        if self.effective_api_key is not None and not re.fullmatch(r"[!-~]+", self.effective_api_key):
            source = API_KEY_VARIABLE if self.api_key is None else "--api_key"
            raise UserError(f"{source} must be non-empty printable ASCII without spaces")
        if "*" in self.allow_origin and self.effective_api_key is None:
            raise UserError(
                f"--allow_origin '*' would let any website use the model: list the origins, or set {API_KEY_VARIABLE}"
            )

    @property
    def effective_api_key(self) -> str | None:
        key = os.environ.get(API_KEY_VARIABLE) if self.api_key is None else self.api_key
        return key and key.strip()
