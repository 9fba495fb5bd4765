"""The pages. They only read; every change goes through the API."""

import base64
import re
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import model_validator

from pcbscope.core.types import Stage
from pcbscope.inference.detector import list_shipped_models
from pcbscope.station.exports.dataset import TrainingSet
from pcbscope.station.history import Id
from pcbscope.station.previews import PreviewSource
from pcbscope.station.review import REVIEW_CLASSES
from pcbscope.station.service import Station
from pcbscope.station.store import timestamps
from pcbscope.station.store.lots import Statistics
from pcbscope.station.store.records import Filter
from pcbscope.station.web.dependencies import CurrentStation, PathId, create_download_headers, get_watch_problems
from pcbscope.station.web.middleware import SESSION_COOKIE, compute_session_value, is_matching_secret
from pcbscope.station.web.templating import render_page

router = APIRouter(include_in_schema=False)

PAGE_ROW_COUNT = 50
_MAP_BACKGROUND_SIZE_PX = 1200
_MAX_REPORT_ROWS = 200
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CLASS_KEYS = "1234567890HWGD"  # the shortcut for each of `REVIEW_CLASSES`


class BoardSearch(Filter):
    after: Id | None = None

    @model_validator(mode="before")
    @classmethod
    def _remove_empty_fields(cls, fields: dict[str, str]) -> dict[str, str]:
        """A form sends its empty fields too."""
        return {name: value for name, value in fields.items() if value != ""}


class MapBackground(NamedTuple):
    url: str
    size: tuple[int, int]


@router.get("/")
def render_boards(search: Annotated[BoardSearch, Query()], station: CurrentStation, request: Request) -> Response:
    summaries = station.inspections.list_summaries(search, PAGE_ROW_COUNT + 1, search.after)
    filters = search.model_dump(mode="json", exclude_defaults=True, exclude={"after"})
    has_next_page = len(summaries) > PAGE_ROW_COUNT
    return render_page(
        request,
        "boards.html",
        boards=summaries[:PAGE_ROW_COUNT],
        total_count=station.inspections.count_matches(search),
        waiting_count=station.inspections.count_matches(Filter(waiting=True)),
        filters=filters,
        next_query=urlencode(filters | {"after": summaries[PAGE_ROW_COUNT - 1].id}) if has_next_page else None,
        products=[product for product in station.products.list_products() if not product.retired],
        problems=get_watch_problems(request),
        max_upload_mb=station.settings.max_upload_mb,
    )


@router.get("/review")
def render_review(station: CurrentStation, request: Request) -> Response:
    """The page's script claims a board, or loads the one that its URL names."""
    class_keys = dict(zip(REVIEW_CLASSES, _CLASS_KEYS, strict=True))
    return render_page(request, "review.html", class_keys=class_keys, products=station.products.list_products())


@router.get("/review/{inspection_id}")
def render_inspection(inspection_id: PathId, station: CurrentStation, request: Request) -> Response:
    station.inspections.get_record(inspection_id)  # an unknown id gets the error page
    return render_review(station, request)


@router.get("/lots")
def render_lots(station: CurrentStation, request: Request, after: Id | None = None) -> Response:
    lots = station.lots.list_lots(PAGE_ROW_COUNT + 1, after)
    next_id = lots[PAGE_ROW_COUNT - 1].id if len(lots) > PAGE_ROW_COUNT else None
    return render_page(request, "lots.html", lots=lots[:PAGE_ROW_COUNT], next_id=next_id)


@router.get("/lots/{lot_id}")
def render_lot(lot_id: PathId, station: CurrentStation, request: Request) -> Response:
    statistics = station.lots.compute_statistics(lot_id)
    return render_page(
        request,
        "lot.html",
        lot=statistics,
        backgrounds=_create_map_backgrounds(station, statistics, embed=False),
        waiting_count=station.inspections.count_matches(Filter(lot_id=lot_id, waiting=True)),
    )


@router.get("/lots/{lot_id}/report")
def render_report(lot_id: PathId, station: CurrentStation, request: Request) -> Response:
    """One self-contained file."""
    statistics = station.lots.compute_statistics(lot_id)
    failed = Filter(lot_id=lot_id, final="fail", disposition="fail", superseded=False)
    overturned = Filter(lot_id=lot_id, final="pass", disposition="pass", superseded=False, failed_before=True)
    response = render_page(
        request,
        "report.html",
        lot=statistics,
        backgrounds=_create_map_backgrounds(station, statistics, embed=True),
        failed=station.inspections.list_summaries(failed, _MAX_REPORT_ROWS, oldest_first=True),
        overturned=station.inspections.list_summaries(overturned, _MAX_REPORT_ROWS, oldest_first=True),
        max_rows=_MAX_REPORT_ROWS,
        styles="".join((_STATIC_DIRECTORY / name).read_text("utf-8") for name in ("station.css", "lot.css")),
        now=timestamps.to_datetime(timestamps.get_timestamp()),
    )
    response.headers.update(create_download_headers(f"lot-{lot_id}-report.html"))
    return response


@router.get("/training-set")
def render_training_set(filters: Annotated[Filter, Query()], station: CurrentStation, request: Request) -> Response:
    training_set = TrainingSet(station, filters)
    return render_page(request, "training-set.html", training_set=training_set, query=request.url.query)


@router.get("/products")
def render_products(station: CurrentStation, request: Request) -> Response:
    return render_page(request, "products.html", products=station.products.list_products())


@router.get("/products/{product_id}")
def render_product(product_id: PathId, station: CurrentStation, request: Request) -> Response:
    product = station.products.get_product(product_id)
    uncompared = Filter(product=product.name, has_reference=False, superseded=False)
    failed = uncompared.model_copy(update={"disposition": "fail"})  # a confirmed defect is not inspected away
    return render_page(
        request,
        "product.html",
        product=product,
        shipped_models=list_shipped_models(),
        stages=Stage,
        uncompared_count=station.inspections.count_matches(uncompared) - station.inspections.count_matches(failed),
    )


@router.get("/login")
def render_login(station: CurrentStation, request: Request, then: str = "/") -> Response:
    if not station.settings.token:
        return RedirectResponse("/", 303)
    return render_page(request, "login.html", next_path=then, is_refused=False)


@router.post("/login")
def log_in(
    station: CurrentStation, request: Request, token: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    expected_token = station.settings.token
    if not (expected_token and is_matching_secret(token.strip(), expected_token)):
        return render_page(request, "login.html", 401, next_path=then, is_refused=True)
    response = RedirectResponse(then if re.fullmatch("(/[a-z0-9]+)+", then) else "/", 303)  # never to another site
    is_secure = request.url.scheme == "https"
    response.set_cookie(
        SESSION_COOKIE, compute_session_value(expected_token), httponly=True, samesite="lax", secure=is_secure
    )
    return response


@router.post("/logout")
def log_out() -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


def _create_map_backgrounds(station: Station, statistics: Statistics, embed: bool) -> dict[str, MapBackground]:
    """Create each side's heat map background: its reference, or else its latest image. `embed` gives data URLs."""
    backgrounds = {}
    for side_map in statistics.maps:
        record = station.inspections.get_record(side_map.latest_id)
        artwork = record.settings.reference
        source: PreviewSource = "reference" if artwork else "board"
        if embed:
            content = station.previews.render_image(record, source, _MAP_BACKGROUND_SIZE_PX)
            url = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
        else:
            url = f"/api/inspections/{side_map.latest_id}/picture?source={source}&size={_MAP_BACKGROUND_SIZE_PX}"
        size = artwork.size if artwork else (record.review.result["width"], record.review.result["height"])
        backgrounds[side_map.side] = MapBackground(url, size)
    return backgrounds
