"""The configuration of one station process."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path

from pcbscope.core.errors import PcbscopeError

MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class Settings:
    data_directory: Path
    database_url: str | None = field(default=None, repr=False)  # PostgreSQL; None for SQLite in `data_directory`
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    host_names: tuple[str, ...] = ()  # DNS names under which other machines reach this one
    watch_directory: Path | None = None
    max_upload_mb: int = 256
    max_queue_length: int = 32

    def __post_init__(self) -> None:
        advice = "set PCBSCOPE_TOKEN, for instance to the output of: openssl rand -hex 16"
        if self.token is None and (self.host_names or not is_loopback(self.host)):
            raise PcbscopeError(f"a station that other machines can reach needs a token; {advice}")
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise PcbscopeError(f"the token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; {advice}")
        if self.watch_directory and self.watch_directory.exists() and not self.watch_directory.is_dir():
            raise PcbscopeError(f"--watch {self.watch_directory}: not a directory")


def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return None if `host` is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := parse_ip_address(host)) else host == "localhost"
