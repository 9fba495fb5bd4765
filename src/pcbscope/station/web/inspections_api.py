"""Uploads, lists, shows and exports inspections."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from pcbscope.core.errors import PcbscopeError
from pcbscope.inspection.verdict import get_verdict_rank
from pcbscope.station.board_identity import BoardIdentity, Label, OptionalSide, sanitize_file_name
from pcbscope.station.exports.csv import stream_boards_csv, stream_calls_csv
from pcbscope.station.exports.dataset import TrainingSet
from pcbscope.station.history import Amendment, Decision, Id
from pcbscope.station.previews import MAX_PREVIEW_SIZE_PX, PreviewSource
from pcbscope.station.review import Call
from pcbscope.station.service import Station
from pcbscope.station.store.records import Filter, Record, SettingsUsed, Summary
from pcbscope.station.web.dependencies import (
    CurrentStation,
    JpegResponse,
    PathId,
    create_download_headers,
    run_in_inspection_pool,
)

router = APIRouter(prefix="/api", tags=["Inspections"])

_Coordinate = Annotated[float, Query(ge=0, le=2**20)]


class Upload(BoardIdentity):
    """An empty serial or side is taken from the image's file name."""

    model_config = ConfigDict(extra="forbid")  # a misspelled field must not cost the board its product

    image: UploadFile
    skip_duplicate: bool = Field(
        False, description="If this file is stored under the same fields, answer 200 with that inspection"
    )


class CameraFrame(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: UploadFile
    product: Label = ""
    side: OptionalSide = ""


class ListQuery(Filter):
    limit: int = Field(50, ge=1, le=1000)
    after: Id | None = Field(None, description="`next` of the previous page")
    order: Literal["newest", "oldest"] = "newest"


class Page(BaseModel):
    items: list[Summary]
    total: int
    next: int | None


class StoredInspection(Summary):
    """All that `pcbscope inspect --json` prints, plus the station's fields."""

    model_config = ConfigDict(extra="allow")

    defects: list[dict[str, Any]] = Field(description="As the inspection found them; never changed")
    calls: list[Call] = Field(description="The defects with their state after review, most severe first")
    decisions: list[Decision]
    history: list[Decision | Amendment] = Field(description="The decisions and amendments, oldest first")
    revision: int = Field(description="The length of `history`")
    doubts: list[str] = Field(description="Why the board cannot pass until it is signed off")
    signed_off: bool
    settings: SettingsUsed


def create_inspection_response(station: Station, record: Record, status: int = 200) -> Response:
    """Serialize `record`, with the inspections of its file's other pages as `other_pages`."""
    other_pages = [page.to_dict() for page in station.inspections.list_other_pages(record.summary)]
    headers = {"Location": f"/api/inspections/{record.summary.id}"}
    return JSONResponse(record.to_dict() | {"other_pages": other_pages}, status, headers)


@router.post("/inspections", name="inspect", status_code=201, response_model=StoredInspection)
async def create_inspection(
    upload: Annotated[Upload, Form(media_type="multipart/form-data")], station: CurrentStation, request: Request
) -> Response:
    """Answers once the image and its result are on disk. Of several pages, the answer is the worst."""
    if len((await request.form()).getlist("image")) > 1:
        raise PcbscopeError("send one image in each request")
    return await run_in_inspection_pool(request, lambda: _process_upload(station, upload))


def _process_upload(station: Station, upload: Upload) -> Response:
    identity = upload.fill_from_file_name(sanitize_file_name(upload.image.filename))
    plan = station.create_plan(identity, is_serial_inferred=not upload.serial)
    image = station.files.add_file(upload.image.file, upload.image.filename)
    while not (upload.skip_duplicate and (duplicate := station.find_duplicate(plan, image))):
        # Nothing is stored if an identical request has finished during the inspection.
        if records := station.store_scan(station.inspect_file(plan, image), upload.skip_duplicate):
            worst = min(records, key=lambda record: get_verdict_rank(record.summary.verdict))
            return create_inspection_response(station, worst, 201)
    return create_inspection_response(station, duplicate)


@router.post("/diagnoses")
async def diagnose_frame(
    frame: Annotated[CameraFrame, Form(media_type="multipart/form-data")], station: CurrentStation, request: Request
) -> dict[str, Any]:
    """What `pcbscope diagnose --json` prints for the image and the product's reference. Nothing is stored."""
    identity = BoardIdentity(product=frame.product, side=frame.side)
    return await run_in_inspection_pool(request, lambda: station.diagnose_frame(identity, frame.image.file))


@router.get("/inspections")
def list_inspections(query: Annotated[ListQuery, Query()], station: CurrentStation) -> Page:
    summaries = station.inspections.list_summaries(query, query.limit + 1, query.after, query.order == "oldest")
    items = summaries[: query.limit]
    next_id = items[-1].id if len(summaries) > query.limit else None
    return Page(items=items, total=station.inspections.count_matches(query), next=next_id)


@router.get("/inspections/{inspection_id}", response_model=StoredInspection)
def get_inspection(inspection_id: PathId, station: CurrentStation) -> Response:
    return create_inspection_response(station, station.inspections.get_record(inspection_id))


@router.get("/inspections/{inspection_id}/image", name="original_image", response_class=FileResponse)
def get_original_image(inspection_id: PathId, station: CurrentStation) -> Response:
    """The file as it was sent. It may be anything, so a browser is never asked to show it."""
    file = station.inspections.get_record(inspection_id).summary.file
    name = PureWindowsPath(file.name).name or "image"
    return FileResponse(station.files.get_path(file.sha256), media_type="application/octet-stream", filename=name)


@router.get("/inspections/{inspection_id}/picture", name="picture", response_class=JpegResponse)
def get_preview(
    inspection_id: PathId,
    station: CurrentStation,
    source: PreviewSource = "board",
    size: Annotated[int, Query(ge=16, le=MAX_PREVIEW_SIZE_PX)] = MAX_PREVIEW_SIZE_PX,
) -> JpegResponse:
    return JpegResponse(station.previews.render_image(station.inspections.get_record(inspection_id), source, size))


@router.get("/inspections/{inspection_id}/overlay", response_class=JpegResponse)
def get_overlay(inspection_id: PathId, station: CurrentStation) -> JpegResponse:
    """The reference, registered to the image."""
    return JpegResponse(station.previews.render_overlay(station.inspections.get_record(inspection_id)))


@router.get("/inspections/{inspection_id}/crop", name="crop", response_class=JpegResponse)
def get_crop(
    inspection_id: PathId,
    station: CurrentStation,
    x: _Coordinate,
    y: _Coordinate,
    span: Annotated[float, Query(ge=8, le=2**21)],
    source: PreviewSource = "board",
) -> JpegResponse:
    """The square of `span` image pixels around x, y, or the same region of the reference."""
    return JpegResponse(station.previews.render_crop(station.inspections.get_record(inspection_id), source, x, y, span))


@router.get("/exports/{table}.csv", tags=["Exports"], response_class=StreamingResponse)
def export_csv(
    table: Literal["boards", "calls"], filters: Annotated[Filter, Query()], station: CurrentStation
) -> Response:
    stream_csv = stream_boards_csv if table == "boards" else stream_calls_csv
    chunks = stream_csv(station.inspections.iterate_records(filters))
    return StreamingResponse(chunks, headers=create_download_headers(f"{table}.csv"), media_type="text/csv")


@router.get("/exports/training-set.zip", tags=["Exports"], response_class=StreamingResponse)
def export_training_set(filters: Annotated[Filter, Query()], station: CurrentStation) -> Response:
    """The boards that were reviewed to their last call, as a data set. Its README.md lists those left out."""
    chunks = TrainingSet(station, filters).stream_zip()
    return StreamingResponse(chunks, headers=create_download_headers("training-set.zip"), media_type="application/zip")
