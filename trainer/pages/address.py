"""A server's address settings and listening socket. This module must import quickly, for `--help`."""

import dataclasses
import ipaddress
import socket
from typing import Any

from schemas.support.errors import UserError
from schemas.support.settings import setting


def declare_port_setting(default: int) -> Any:
    return setting(default, "TCP port; 0 selects a free port", minimum=0, maximum=65535)


@dataclasses.dataclass(frozen=True)
class Address:
    host: str = setting("127.0.0.1", "address to bind; 0.0.0.0 accepts connections on all interfaces")
    port: int = declare_port_setting(0)
    allow_host: tuple[str, ...] = setting(
        (), "allowed Host header names, besides localhost and IP addresses", metavar="NAME"
    )

    @property
    def host_names(self) -> list[str]:
        return [self.host, *self.allow_host]

    def listen(self) -> socket.socket:
        return listen(self.host, self.port)


def listen(host: str, port: int) -> socket.socket:
    if not host:  # the socket library would bind all interfaces
        raise UserError("--host is empty: pass an address, or omit the flag")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"cannot listen on {host} port {port}: {error.strerror}; pass another --host or --port"
        ) from None
    # Accepted connections inherit TCP_NODELAY. Without it, a response body waits 40 ms for the ACK of the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
