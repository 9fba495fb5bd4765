"""The errors that have a specific HTTP status. Any other `PcbscopeError` is a 422."""

from collections.abc import Iterable, Mapping
from typing import Any

from pcbscope.core.errors import PcbscopeError


class NotFoundError(PcbscopeError):
    """The requested record does not exist."""


class ConflictError(PcbscopeError):
    """The request is valid, but conflicts with the stored state."""


class UnavailableError(PcbscopeError):
    """The database or the data directory failed."""


class DiskFullError(UnavailableError):
    def __init__(self, location: str):
        super().__init__(f"the disk that holds {location} is full, so this was not stored; free space and try again")


def format_validation_error(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format the first of pydantic's `errors` as one line that names the field."""
    first_error = next(iter(errors))
    field_name = ".".join(str(part) for part in first_error["loc"] if part not in ("body", "query", "path"))
    message = str(first_error["msg"]).removeprefix("Value error, ")
    return f"{field_name}: {message}" if field_name else message
