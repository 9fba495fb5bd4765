"""A prepared reference on disk: a zip of a JSON description and PNG files."""

import json
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from pcbscope.cam.artwork import HALF_COVERAGE, AffineMatrix, Artwork, Viewpoint
from pcbscope.cam.layers import Side
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import write_atomically
from pcbscope.core.types import Array, Hole, ImageArray, Mask, Modality, NetPoint, UninspectedRegion
from pcbscope.reference.good_capture import MAX_CAPTURE_COUNT, FalseCall, GoodCapture
from pcbscope.rules.limits import Limits

FORMAT_VERSION = 2
MAX_DESCRIPTION_BYTES = 2**28

_DESCRIPTION_NAME = "pcbscope-reference.json"
_ZIP_HEADER_BYTES = 30
_LAYER_NAMES = ("copper", "mask_openings", "legend", "board")  # fields of `Artwork`, each stored as NAME.png
_RING_OFFSET_PX = 1.5  # outside a hole, where the migration from format 1 looks for its pad


class StoredReference(NamedTuple):
    pixels: ImageArray
    dpi: float | None
    limits: Limits
    artwork: Artwork | None
    ignored: Mask | None
    captures: tuple[GoodCapture, ...]


class _ArtworkDescription(BaseModel):
    """The fields of `Artwork` that are not images."""

    model_config = ConfigDict(allow_inf_nan=False, from_attributes=True)

    to_mm: AffineMatrix
    holes: tuple[Hole, ...]
    net_points: tuple[NetPoint, ...] = ()
    side: Side | None = None
    seen_from: Viewpoint
    files: dict[str, list[str]] = {}
    uninspected_regions: tuple[UninspectedRegion, ...] = ()
    notes: tuple[str, ...] = ()


class _CaptureDescription(BaseModel):
    """The fields of `GoodCapture` that are not images."""

    model_config = ConfigDict(allow_inf_nan=False, from_attributes=True)

    name: str
    modality: Modality
    false_calls: tuple[FalseCall, ...]


class _Description(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    dpi: float | None = Field(None, gt=0)
    limits: Limits = Limits()
    artwork: _ArtworkDescription | None = None
    captures: list[_CaptureDescription] = Field([], max_length=MAX_CAPTURE_COUNT)


def is_prepared(path: Path) -> bool:
    """Return whether `path` starts like a prepared reference, which a truncated one also does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_ZIP_HEADER_BYTES + len(_DESCRIPTION_NAME))
    return header.startswith(b"PK") and header.endswith(_DESCRIPTION_NAME.encode())


def write_reference(path: Path, stored: StoredReference) -> None:
    """Write `stored` to `path` atomically. Only an earlier prepared reference is replaced."""
    if path.exists() and not is_prepared(path):
        raise PcbscopeError(f"{path} exists and is not a prepared reference; choose another name")
    images = {"image": stored.pixels, "ignore": stored.ignored}
    description = _Description(dpi=stored.dpi, limits=stored.limits)
    if stored.artwork:
        images |= {name: getattr(stored.artwork, name) for name in _LAYER_NAMES}
        description.artwork = _ArtworkDescription.model_validate(stored.artwork)
    for index, capture in enumerate(stored.captures):
        images |= {f"capture-{index}": capture.pixels, f"capture-{index}-valid": capture.valid}
        description.captures.append(_CaptureDescription.model_validate(capture))
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(_DESCRIPTION_NAME, description.model_dump_json(), zipfile.ZIP_DEFLATED)
        for name, pixels in images.items():
            if pixels is not None:
                # OpenCV's encoder is several times faster than Pillow's. It takes BGR.
                channels = np.ascontiguousarray(np.atleast_3d(pixels)[..., ::-1])
                archive.writestr(f"{name}.png", cv2.imencode(".png", channels)[1].tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def read_reference(path: Path) -> StoredReference:
    """Read the prepared reference at `path`, of this or an earlier format version."""
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open(_DESCRIPTION_NAME) as member:
                fields = json.loads(member.read(MAX_DESCRIPTION_BYTES))
            if fields["format_version"] <= FORMAT_VERSION:
                return _read_members(archive, fields)
    except Exception as error:  # on a damaged file, decoders raise errors of nearly every class
        raise PcbscopeError(f"the prepared file is damaged: {error}") from error
    raise PcbscopeError("it was made by a newer pcbscope; upgrade to use it")


def _read_members(archive: zipfile.ZipFile, fields: dict[str, Any]) -> StoredReference:
    def read_image(name: str) -> ImageArray:
        with archive.open(f"{name}.png") as member, Image.open(member, formats=["PNG"]) as image:
            return np.asarray(image)

    def read_optional_layer(name: str) -> Array | None:
        if f"{name}.png" not in archive.namelist():
            return None
        layer = read_image(name)
        if layer.shape != pixels.shape[:2] or layer.dtype != np.uint8:
            raise ValueError(f"{name}.png is not an 8-bit gray image of the size of image.png")
        return layer

    pixels = read_image("image")
    layers: dict[str, Any] = {name: read_optional_layer(name) for name in _LAYER_NAMES}
    if fields["format_version"] == 1 and fields.get("artwork"):
        layers["copper"], fields["artwork"]["holes"] = _migrate_version_1(pixels, fields["artwork"]["holes"])
    description = _Description.model_validate(fields)
    if description.artwork and layers["copper"] is None:
        raise ValueError("copper.png is missing")
    artwork = Artwork(**layers, **dict(description.artwork)) if description.artwork else None
    captures = tuple(
        GoodCapture(pixels=read_image(f"capture-{index}"), valid=read_image(f"capture-{index}-valid"), **dict(capture))
        for index, capture in enumerate(description.captures)
    )
    ignored = read_optional_layer("ignore")
    return StoredReference(pixels, description.dpi, description.limits, artwork, ignored, captures)


def _migrate_version_1(pixels: ImageArray, circles: list[list[float]]) -> tuple[Array, list[Hole]]:
    """Return the copper layer and the holes. Format 1 has a drilled image, and each hole as x, y and radius.

    A hole with copper all around it is filled in again. A slot was stored as its center, and stays cut out.
    """
    drilled_copper = 255 - pixels
    copper = drilled_copper.copy()
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    holes = []
    for x, y, radius in circles:
        ring = (x, y) + directions * (radius + _RING_OFFSET_PX)
        columns, rows = ring.clip(0, np.array(pixels.shape[::-1]) - 1).astype(int).T
        is_copper = drilled_copper[rows, columns] > HALF_COVERAGE
        if is_copper.all():
            cv2.fillConvexPoly(copper, np.column_stack([columns, rows]).astype(np.int32), 255)
            cv2.circle(copper, (int(x), int(y)), round(radius + 1), 255, cv2.FILLED)
        holes.append(Hole(x, y, 2 * radius, x, y, is_plated=bool(is_copper.any())))
    return copper, holes
