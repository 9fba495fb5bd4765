"""Etch bias and drill offset of each image, for a lot's run charts."""

from datetime import datetime
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from pcbscope import Limits
from pcbscope.station.review import Result
from pcbscope.station.store.tables import inspections
from pcbscope.station.store.timestamps import to_datetime

MAX_CHART_POINTS = 200
Quantity = Literal["etch_bias_mm", "etch_bias_px", "drill_offset_mm"]


class ProcessPoint(BaseModel):
    inspection_id: int
    time: datetime
    serial: str
    side: str
    value: float = Field(description="On a panel, that of the board with the largest magnitude")
    lower_limit: float | None
    upper_limit: float | None

    @property
    def is_out_of_limits(self) -> bool:
        is_below = self.lower_limit is not None and self.value < self.lower_limit
        is_above = self.upper_limit is not None and self.value > self.upper_limit
        return is_below or is_above


def extract_process_values(result: Result, limits: Limits) -> dict[Quantity, dict[str, Any]] | None:
    """Extract the value and limits of each quantity that `result` measured. Etch bias is in px only without a scale."""
    candidates: dict[Quantity, list[tuple[float, float | None, float | None]]] = {}
    for instance in result["copies"]:
        quantity: Quantity = "etch_bias_px" if instance.get("etch_bias_mm") is None else "etch_bias_mm"
        if (bias := instance.get(quantity)) is not None:
            lower_limit, upper_limit = instance.get(quantity.replace("bias", "bias_limits")) or (None, None)
            candidates.setdefault(quantity, []).append((bias, lower_limit, upper_limit))
        if (offset := instance.get("drill_offset_mm")) is not None:
            distance = float(np.linalg.norm(offset))
            candidates.setdefault("drill_offset_mm", []).append((distance, None, limits.hole_position_tolerance_mm))
    largest = {quantity: max(values, key=lambda value: abs(value[0])) for quantity, values in candidates.items()}
    fields = ("value", "lower_limit", "upper_limit")
    return {quantity: dict(zip(fields, values, strict=True)) for quantity, values in largest.items()} or None


def read_process_series(connection: Connection, lot_id: int) -> dict[Quantity, list[ProcessPoint]]:
    """Read the values of the lot's latest `MAX_CHART_POINTS` measured images, in time order."""
    query = (
        select(inspections)
        .filter_by(lot_id=lot_id, voided=False)
        .where(inspections.c.process.is_not(None))
        .order_by(inspections.c.id.desc())
        .limit(MAX_CHART_POINTS)
    )
    series: dict[Quantity, list[ProcessPoint]] = {}
    for row in sorted(connection.execute(query), key=lambda row: (row.time, row.id)):
        common = {"inspection_id": row.id, "time": to_datetime(row.time), "serial": row.serial, "side": row.side}
        for quantity, values in row.process.items():
            series.setdefault(quantity, []).append(ProcessPoint(**common, **values))
    return series
