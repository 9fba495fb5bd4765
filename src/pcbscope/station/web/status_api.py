"""Lot statistics, health and metrics."""

import shutil
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from pcbscope.station.history import Id
from pcbscope.station.service import VERSION
from pcbscope.station.store.lots import Lot, Statistics
from pcbscope.station.store.records import Filter
from pcbscope.station.web.dependencies import CurrentStation, PathId, get_watch_problems

router = APIRouter()

MIN_FREE_BYTES = 16 * 2**20  # below this, the disk counts as full
_MAX_LISTED_PROBLEMS = 100


class Health(BaseModel):
    status: Literal["ok", "disk_full"]
    version: str
    free_bytes: int
    watch_problems: list[str]


@router.get("/api/lots", tags=["Lots"])
def list_lots(
    station: CurrentStation, limit: Annotated[int, Query(ge=1, le=1000)] = 50, after: Id | None = None
) -> list[Lot]:
    """Newest first. `after` is the last id of the previous page."""
    return station.lots.list_lots(limit, after)


@router.get("/api/lots/{lot_id}", name="lot_statistics", tags=["Lots"])
def get_lot_statistics(lot_id: PathId, station: CurrentStation) -> Statistics:
    return station.lots.compute_statistics(lot_id)


@router.get("/health", name="health", tags=["Status"])
def get_health(station: CurrentStation, request: Request, response: Response) -> Health:
    """503 if the database does not answer or the disk is full."""
    station.inspections.list_summaries(Filter(), 1)
    free_bytes = shutil.disk_usage(station.settings.data_directory).free
    is_disk_full = free_bytes < MIN_FREE_BYTES
    response.status_code = 503 if is_disk_full else 200
    return Health(
        status="disk_full" if is_disk_full else "ok",
        version=VERSION,
        free_bytes=free_bytes,
        watch_problems=get_watch_problems(request)[:_MAX_LISTED_PROBLEMS],
    )


@router.get("/metrics", name="metrics", tags=["Status"], response_class=Response)
def get_metrics(station: CurrentStation) -> Response:
    return Response(generate_latest(station.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
