"""Parameter types and helpers that the routes share."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Path, Request, Response

from pcbscope.station.service import Station


async def _get_station(request: Request) -> Station:
    station: Station = request.app.state.station
    return station


CurrentStation = Annotated[Station, Depends(_get_station)]
PathId = Annotated[int, Path(ge=0, lt=2**31)]


class JpegResponse(Response):
    media_type = "image/jpeg"


async def run_in_inspection_pool[Value](request: Request, function: Callable[[], Value]) -> Value:
    """Run `function` on one of the few threads that may each hold a decoded image."""
    return await asyncio.get_running_loop().run_in_executor(request.app.state.inspection_pool, function)


def create_download_headers(file_name: str) -> dict[str, str]:
    """`file_name` is made of numbers and fixed words, never of a user's text."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def get_watch_problems(request: Request) -> list[str]:
    watcher = request.app.state.watcher
    return watcher.problems if watcher else []
