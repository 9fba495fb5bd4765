"""Timestamps are milliseconds since 1970, on which SQLite and PostgreSQL do the same arithmetic."""

import time
from datetime import UTC, datetime


def get_timestamp() -> int:
    return time.time_ns() // 1_000_000


def to_datetime(timestamp: int) -> datetime:
    return datetime.fromtimestamp(timestamp / 1000, UTC)


def to_timestamp(value: datetime) -> int:
    return round(value.timestamp() * 1000)


def format_local_time(value: datetime, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format `value` in the station's time zone."""
    return value.astimezone().strftime(pattern)
