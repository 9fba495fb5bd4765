"""Assembles the routes, the middleware and the directory watcher."""

import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from pcbscope.core.errors import PcbscopeError
from pcbscope.station.directory_watcher import DirectoryWatcher
from pcbscope.station.errors import (
    ConflictError,
    DiskFullError,
    NotFoundError,
    UnavailableError,
    format_validation_error,
)
from pcbscope.station.service import VERSION, Station
from pcbscope.station.store.files import convert_storage_error
from pcbscope.station.web import inspections_api, pages, products_api, review_api, status_api
from pcbscope.station.web.middleware import RequestLimitMiddleware, SecurityMiddleware, create_error_response
from pcbscope.station.web.templating import render_page

# One more than the cores, so that a board that waits for the disk leaves none idle. Each holds an image in memory.
INSPECTION_THREAD_COUNT = min((os.process_cpu_count() or 1) + 1, 4)
_ERROR_STATUSES = {NotFoundError: 404, ConflictError: 409, DiskFullError: 507, UnavailableError: 503}


def create_app(station: Station) -> FastAPI:
    watch_directory = station.settings.watch_directory
    watcher = DirectoryWatcher(station, watch_directory) if watch_directory else None

    @asynccontextmanager
    async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with ThreadPoolExecutor(INSPECTION_THREAD_COUNT, "inspector") as app.state.inspection_pool:
            if watcher:
                watcher.start_polling()
            yield
            if watcher:
                watcher.stop_polling()
        station.database.close()

    app = FastAPI(
        title="pcbscope station",
        version=VERSION,
        lifespan=run_lifespan,
        # FastAPI's documentation pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys((PcbscopeError, HTTPException, RequestValidationError), _handle_error),
    )
    app.state.station = station
    app.state.watcher = watcher
    # A route's `name` sets its OpenAPI operation id, on which generated clients depend.
    for module in (inspections_api, review_api, products_api, status_api, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for middleware in (RequestLimitMiddleware, SecurityMiddleware):  # the last is the first to see a request
        app.add_middleware(middleware, station.settings, station.metrics)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    """Report every error as one line of text: as `detail` in JSON, or on a page if a browser navigated here."""
    if isinstance(error, HTTPException) and isinstance(error.__cause__, OSError):
        error = convert_storage_error(error.__cause__, "temporary files")  # a large upload is spooled there
    if isinstance(error, HTTPException):
        status = error.status_code
        message = error.detail
    else:
        status = next((code for error_type, code in _ERROR_STATUSES.items() if isinstance(error, error_type)), 422)
        message = format_validation_error(error.errors()) if isinstance(error, RequestValidationError) else str(error)
    message = message.encode(errors="replace").decode()  # JSON input can contain a lone surrogate
    if "text/html" in request.headers.get("accept", ""):
        return render_page(request, "error.html", status, message=message)
    return create_error_response(status, message)
