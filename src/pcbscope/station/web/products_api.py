"""Sets products up. With `revision`, a change gets 409 unless the product is still at that revision."""

from typing import Annotated

from fastapi import APIRouter, UploadFile
from pydantic import Field

from pcbscope import Limits
from pcbscope.core.types import Stage
from pcbscope.station.board_identity import Name, Side
from pcbscope.station.history import Box, Id, StrictModel
from pcbscope.station.previews import MAX_PREVIEW_SIZE_PX, encode_jpeg
from pcbscope.station.product_editor import MAX_ZONE_COUNT
from pcbscope.station.store.products import Artwork, Product, Setup
from pcbscope.station.web.dependencies import CurrentStation, JpegResponse, PathId

router = APIRouter(prefix="/api/products", tags=["Products"])

_Boxes = Annotated[
    tuple[Box, ...], Field(max_length=MAX_ZONE_COUNT, description="In pixels of the reference's picture")
]
_REVISION = Field(None, description="The product's revision that the sender saw")


class _SetupFields(StrictModel):
    model: Name | None = Field(None, description="A shipped model, or null to select one for each image")
    dpi: float | None = Field(None, gt=0, le=100_000, description="The resolution of the boards' images")
    stage: Stage | None = Field(None, description="Null to infer it from each image")
    boards: int | None = Field(None, ge=1, le=10_000, description="The number of boards that each image must show")
    limits: Limits = Limits()


class NewProduct(_SetupFields):
    name: Name


class Changes(_SetupFields):
    """A field or limit that is left out stays as it is."""

    name: Name | None = None
    retired: bool | None = Field(None, description="A retired product refuses new boards")
    revision: Id | None = _REVISION


class Zones(StrictModel):
    reference_sha256: str = Field(description="Of the reference that the zones were drawn on")
    boxes: _Boxes
    revision: Id | None = _REVISION


class ZoneChanges(StrictModel):
    reference_sha256: str = Field(description="Of the reference that the zones were drawn on")
    add: _Boxes = ()
    remove: _Boxes = ()


@router.get("")
def list_products(station: CurrentStation) -> list[Product]:
    return station.products.list_products()


@router.post("", status_code=201)
def create_product(body: NewProduct, station: CurrentStation) -> Product:
    setup = Setup(**{name: getattr(body, name) for name in _SetupFields.model_fields})
    station.resources.validate_setup(setup)
    return station.products.create_product(body.name, setup)


@router.get("/{product_id}")
def get_product(product_id: PathId, station: CurrentStation) -> Product:
    return station.products.get_product(product_id)


@router.patch("/{product_id}", name="change_product")
def update_product(product_id: PathId, changes: Changes, station: CurrentStation) -> Product:
    def apply_changes(product: Product) -> Product:
        fields = {name: getattr(changes, name) for name in changes.model_fields_set & set(_SetupFields.model_fields)}
        fields["limits"] = product.setup.limits.model_copy(update=changes.limits.model_dump(exclude_unset=True))
        attributes = changes.model_dump(include={"name", "retired"}, exclude_none=True)
        return product.replace_setup(**fields).model_copy(update=attributes)

    return station.product_editor.update_product(product_id, apply_changes, changes.revision)


@router.put("/{product_id}/model")
def upload_model(product_id: PathId, file: UploadFile, station: CurrentStation, revision: Id | None = None) -> Product:
    """Switches to a model file that `pcbscope train` wrote."""
    model = station.files.add_file(file.file, file.filename)
    return station.product_editor.update_product(
        product_id, lambda product: product.replace_setup(model=model), revision
    )


@router.put("/{product_id}/reference")
def upload_fabrication_zip(
    product_id: PathId, file: UploadFile, station: CurrentStation, revision: Id | None = None
) -> Product:
    """Replaces the product's references by the sides that a zip of fabrication files has."""
    stored_file = station.files.add_file(file.file, file.filename)
    return station.product_editor.set_references_from_zip(product_id, stored_file, revision)


@router.put("/{product_id}/{side}/reference")
def upload_reference(
    product_id: PathId,
    side: Side,
    file: UploadFile,
    station: CurrentStation,
    drill: UploadFile | None = None,
    revision: Id | None = None,
) -> Product:
    """An image, a Gerber or a zip of fabrication files. A new reference has no zones and no added boards."""
    artwork = Artwork.from_upload(
        file=station.files.add_file(file.file, file.filename),
        drill=station.files.add_file(drill.file, drill.filename) if drill and drill.filename else None,
        side=side,
    )
    return station.product_editor.set_reference(product_id, artwork, revision)


@router.delete("/{product_id}/{side}/reference")
def remove_reference(product_id: PathId, side: Side, station: CurrentStation, revision: Id | None = None) -> Product:
    def remove_side(product: Product) -> Product:
        references = {key: artwork for key, artwork in product.setup.references.items() if key != side}
        return product.replace_setup(references=references)

    return station.product_editor.update_product(product_id, remove_side, revision)


@router.delete("/{product_id}/{side}/captures/{sha256}")
def remove_capture(product_id: PathId, side: Side, sha256: str, station: CurrentStation) -> Product:
    """Removes a good board that was added to the reference."""
    return station.product_editor.remove_capture(product_id, side, sha256)


@router.get("/{product_id}/{side}/picture", name="reference_picture", response_class=JpegResponse)
def get_reference_preview(product_id: PathId, side: Side, station: CurrentStation) -> JpegResponse:
    product = station.products.get_product(product_id)
    pixels = station.resources.get_reference_pixels(product.get_artwork(side), product.setup.limits)
    return JpegResponse(encode_jpeg(pixels, MAX_PREVIEW_SIZE_PX))


@router.put("/{product_id}/{side}/zones")
def set_ignore_zones(product_id: PathId, side: Side, zones: Zones, station: CurrentStation) -> Product:
    """Replaces all ignore zones."""
    editor = station.product_editor
    return editor.edit_zones(product_id, side, zones.reference_sha256, lambda _: zones.boxes, zones.revision)


@router.patch("/{product_id}/{side}/zones")
def update_ignore_zones(product_id: PathId, side: Side, changes: ZoneChanges, station: CurrentStation) -> Product:
    """Adds and removes single ignore zones, and leaves the others as they are."""
    return station.product_editor.edit_zones(
        product_id,
        side,
        changes.reference_sha256,
        lambda zones: [box for box in dict.fromkeys([*zones, *changes.add]) if box not in changes.remove],
    )
