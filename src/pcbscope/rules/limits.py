"""The acceptance limits for conductors, gaps and holes."""

import os
import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pcbscope.core.errors import PcbscopeError

# IPC-6012 by class: the arc over which a hole may leave its pad, and the minimum external annular ring.
_MAX_BREAKOUT_DEGREES = {2: 90.0, 3: 0.0}
_MIN_ANNULAR_RING_MM = {2: None, 3: 0.05}


class Limits(BaseModel):
    """Acceptance limits. A confident defect beyond them fails the board; one within them needs review.

    `width_reduction` and `spacing_reduction` are in percent of the reference's width or gap. The limits in mm apply
    only to a reference whose resolution is known. `min_annular_ring_mm` replaces the ring that `ipc_class` requires.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width_reduction: float = Field(20, ge=0, le=100)
    spacing_reduction: float = Field(20, ge=0, le=100)
    ipc_class: Literal[2, 3] = 2
    min_width_mm: float | None = Field(None, gt=0)
    min_spacing_mm: float | None = Field(None, gt=0)
    min_annular_ring_mm: float | None = Field(None, gt=0)
    hole_diameter_tolerance_mm: float = Field(0.1, ge=0)
    hole_position_tolerance_mm: float = Field(0.1, ge=0)

    @property
    def required_annular_ring_mm(self) -> float | None:
        """The minimum annular ring, or None if a hole may break out of its pad."""
        return self.min_annular_ring_mm or _MIN_ANNULAR_RING_MM[self.ipc_class]

    @property
    def max_breakout_degrees(self) -> float:
        """The arc of a hole's rim that may lie outside its pad."""
        return 0.0 if self.required_annular_ring_mm else _MAX_BREAKOUT_DEGREES[self.ipc_class]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read the TOML file at `path`. Raises `PcbscopeError` if it is empty, malformed or out of range."""
        try:
            values = tomllib.loads(Path(path).read_text("utf-8-sig"))
            if not values:
                raise PcbscopeError(f"{path}: it sets no limit")
            return cls.model_validate(values, strict=True)
        except ValidationError as error:
            detail = error.errors()[0]
            raise PcbscopeError(
                f"{path}: {detail['loc'][0]} = {detail['input']!r}: {detail['msg']}; "
                f"the limits are {', '.join(cls.model_fields)}"
            ) from error
        except (OSError, ValueError, RecursionError) as error:
            raise PcbscopeError(f"{path}: cannot be read as TOML: {getattr(error, 'strerror', error)}") from error
