"""Errors whose message is meant for the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class PcbscopeError(Exception):
    """Bad input or a bad request. The message names the file or setting, and the cause."""


class NotInspectableError(PcbscopeError):
    """An image on which no verdict can be based."""


@contextmanager
def add_error_context(context: object, error_class: type[PcbscopeError] = PcbscopeError) -> Iterator[None]:
    """Raise any `PcbscopeError` again as `error_class`, with `context`, such as a file name, before its message."""
    try:
        yield
    except PcbscopeError as error:
        raise error_class(f"{context}: {error}") from error
