"""Finds defects on bare printed circuit boards."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pcbscope.core.errors import PcbscopeError
    from pcbscope.inspection.inspector import Inspector
    from pcbscope.inspection.result import Inspection
    from pcbscope.reference.reference import Reference
    from pcbscope.rules.limits import Limits

__all__ = ["Inspection", "Inspector", "Limits", "PcbscopeError", "Reference"]

_MODULES_BY_NAME = {
    "Inspection": "inspection.result",
    "Inspector": "inspection.inspector",
    "Limits": "rules.limits",
    "PcbscopeError": "core.errors",
    "Reference": "reference.reference",
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that `pcbscope --help` need not load OpenCV."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'pcbscope' has no attribute {name!r}")
    return getattr(import_module(f"pcbscope.{_MODULES_BY_NAME[name]}"), name)
