"""Changes products. A change is validated before it is stored, and applies from the next board on."""

import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import get_args

from pcbscope import PcbscopeError
from pcbscope.cam.layers import WrongSideError
from pcbscope.reference.storage import is_prepared
from pcbscope.station.board_identity import Side
from pcbscope.station.errors import ConflictError
from pcbscope.station.history import Box
from pcbscope.station.resource_cache import ResourceCache
from pcbscope.station.store.files import FileStore, StoredFile
from pcbscope.station.store.products import Artwork, Product, ProductStore, StaleProductError
from pcbscope.station.store.records import Record

MAX_ZONE_COUNT = 500
MAX_CAPTURE_COUNT = 10


class ProductEditor:
    def __init__(self, products: ProductStore, resources: ResourceCache, files: FileStore):
        self._products = products
        self._resources = resources
        self._files = files
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def update_product(
        self, product_id: int, edit: Callable[[Product], Product], revision: int | None = None
    ) -> Product:
        """Apply `edit` to the current product, validate the result and store it.

        With `revision`, raise `StaleProductError` unless the product is at that revision.
        """
        self._products.get_product(product_id)  # an unknown id gets no lock
        with self._locks[product_id]:
            while True:
                product = self._products.get_product(product_id)
                if revision not in (None, product.revision):
                    raise StaleProductError(product.name)
                edited = edit(product)
                if edited.setup != product.setup:
                    self._resources.validate_setup(edited.setup)
                try:
                    return self._products.save_product(edited)
                except StaleProductError:  # another station changed it during the validation
                    continue

    def set_reference(self, product_id: int, artwork: Artwork, revision: int | None) -> Product:
        """Make `artwork` the reference of its side. Its size is measured here."""
        return self.update_product(
            product_id, lambda product: product.replace_artwork(self._measure_artwork(artwork, product)), revision
        )

    def set_references_from_zip(self, product_id: int, file: StoredFile, revision: int | None) -> Product:
        """Replace both references by the sides that the fabrication zip `file` has."""
        path = self._files.get_path(file.sha256)
        if not zipfile.is_zipfile(path) or is_prepared(path):
            raise PcbscopeError(f"{file.name} is not a zip of fabrication files; add it to one side instead")

        def replace_references(product: Product) -> Product:
            references = {}
            for side in get_args(Side):
                with suppress(WrongSideError):  # a single-sided board
                    references[side] = self._measure_artwork(Artwork.from_upload(file, side), product)
            if not references:
                raise PcbscopeError(f"{file.name} has neither a top nor a bottom copper layer")
            return product.replace_setup(references=references)

        return self.update_product(product_id, replace_references, revision)

    def edit_zones(
        self,
        product_id: int,
        side: Side,
        reference_sha256: str,
        edit: Callable[[Sequence[Box]], Sequence[Box]],
        revision: int | None = None,
    ) -> Product:
        """Apply `edit` to the ignore zones of `side`, whose reference must have the hash `reference_sha256`."""

        def replace_zones(product: Product) -> Product:
            artwork = product.get_artwork(side)
            if reference_sha256 != artwork.file.sha256:
                raise ConflictError("the zones were drawn on another reference than the product's; load the page again")
            zones = tuple(edit(artwork.ignore))
            width, height = artwork.size
            if len(zones) > MAX_ZONE_COUNT:
                raise PcbscopeError(f"a reference may have at most {MAX_ZONE_COUNT} ignore zones, not {len(zones)}")
            if any(x2 > width or y2 > height for _, _, x2, y2 in zones):
                raise PcbscopeError(f"a zone extends beyond the reference, which is {width} x {height} px")
            return product.replace_artwork(artwork.model_copy(update={"ignore": zones}))

        return self.update_product(product_id, replace_zones, revision)

    def add_capture(self, record: Record) -> Product:
        """Add the image of `record`, a passed board, to the reference that it was compared with."""
        summary = record.summary
        _require_good_board(record)
        product = self._products.find_product(summary.product)
        if product is None or record.settings.reference is None or not summary.has_reference:
            raise ConflictError(f"inspection {summary.id} was not compared with its product's reference")
        used_artwork = record.settings.reference

        def append_capture(product: Product) -> Product:
            artwork = product.get_artwork(used_artwork.side)
            if not artwork.has_same_source(used_artwork):
                raise ConflictError(f"the reference was replaced after inspection {summary.id}; inspect it again first")
            if summary.image_sha256 in {file.sha256 for file in (artwork.file, *artwork.captures)}:
                raise ConflictError(f"{summary.image} is already part of the reference")
            if len(artwork.captures) >= MAX_CAPTURE_COUNT:
                raise ConflictError(f"a reference takes at most {MAX_CAPTURE_COUNT} more good boards; remove one first")
            return product.replace_artwork(artwork.model_copy(update={"captures": (*artwork.captures, summary.file)}))

        return self.update_product(product.id, append_capture)

    def remove_capture(self, product_id: int, side: Side, sha256: str) -> Product:
        """Remove an added board. The rest is not validated, so that several that no longer pass can be removed."""
        product = self._products.get_product(product_id)
        artwork = product.get_artwork(side)
        captures = tuple(capture for capture in artwork.captures if capture.sha256 != sha256)
        return self._products.save_product(product.replace_artwork(artwork.model_copy(update={"captures": captures})))

    def _measure_artwork(self, artwork: Artwork, product: Product) -> Artwork:
        reference = self._resources.get_reference(artwork, product.setup.limits)
        if reference.artwork and reference.artwork.side not in (None, artwork.side):  # a prepared file
            raise WrongSideError(f"{artwork.file.name} is the {reference.artwork.side} side, not the {artwork.side}")
        return artwork.model_copy(update={"size": (reference.width, reference.height)})


def _require_good_board(record: Record) -> None:
    summary = record.summary
    if summary.voided or summary.disposition != "pass":
        state = "voided" if summary.voided else summary.disposition
        raise ConflictError(f"only a passed board can be added to a reference, and inspection {summary.id} is {state}")
    if any(call.state == "accepted" for call in record.review.calls):
        raise ConflictError(f"inspection {summary.id} has an accepted defect, which the reference must not learn")
    if summary.page is not None:
        raise ConflictError(f"{summary.image} has several pages; a good board must be a file of its own")
