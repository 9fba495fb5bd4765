"""The station without HTTP: inspects a board with its product's setup, stores the result, and amends records."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

from pcbscope import Inspection, PcbscopeError, Reference
from pcbscope.core.errors import add_error_context
from pcbscope.imaging.io import BoardImage, ImageSource
from pcbscope.station.board_identity import MAX_LABEL_LENGTH, BoardIdentity
from pcbscope.station.errors import ConflictError
from pcbscope.station.history import NewAmendment, NewDecision
from pcbscope.station.metrics import Metrics
from pcbscope.station.previews import PreviewRenderer
from pcbscope.station.product_editor import ProductEditor
from pcbscope.station.resource_cache import ResourceCache
from pcbscope.station.review import Result, list_sign_off_reasons
from pcbscope.station.settings import Settings
from pcbscope.station.store.database import Database
from pcbscope.station.store.files import FileStore, StoredFile
from pcbscope.station.store.inspections import InspectionStore
from pcbscope.station.store.lots import LotStore
from pcbscope.station.store.products import Artwork, Product, ProductStore
from pcbscope.station.store.records import NewScan, Record, SettingsUsed
from pcbscope.station.store.review_sessions import ReviewSessionStore
from pcbscope.station.store.watched_files import WatchedFileStore

VERSION = version("pcbscope")


class InspectionPlan(NamedTuple):
    identity: BoardIdentity  # with the side filled in, if the product has only one
    settings: SettingsUsed
    is_serial_inferred: bool = False  # whether the serial came from the file's name

    @property
    def has_product(self) -> bool:
        return self.settings.product_revision is not None


class Station:
    def __init__(self, settings: Settings):
        self.settings = settings
        directory = settings.data_directory
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # board images are confidential
        self.database = Database(settings.database_url or directory / "station.sqlite")
        self.files = FileStore(directory, self.database)
        self.products = ProductStore(self.database)
        self.inspections = InspectionStore(self.database)
        self.lots = LotStore(self.database)
        self.review_sessions = ReviewSessionStore(self.database)
        self.watched_files = WatchedFileStore(self.database)
        self.resources = ResourceCache(self.files)
        self.product_editor = ProductEditor(self.products, self.resources, self.files)
        self.previews = PreviewRenderer(self.files, self.resources)
        self.metrics = Metrics(self.inspections, directory)

    def create_plan(self, identity: BoardIdentity, is_serial_inferred: bool = False) -> InspectionPlan:
        """Look up the setup for `identity`. Raises if its product refuses the board, before the image is stored."""
        if not (product := self.products.find_product(identity.product)):
            return InspectionPlan(identity, SettingsUsed(pcbscope=VERSION), is_serial_inferred)
        if product.retired:
            raise PcbscopeError(f"the product {product.name} is retired; restore it on its page to inspect its boards")
        setup = product.setup
        artwork = _select_artwork(product, identity.side)
        if setup.references and not artwork:
            raise PcbscopeError(
                f"{product.name} has no reference for its {identity.side} side; add one on its page"
                if identity.side
                else f"{product.name} has a reference for each side; say whether this is the top or the bottom"
            )
        settings = SettingsUsed(
            pcbscope=VERSION,
            product_revision=product.revision,
            model=setup.model,
            dpi=setup.dpi,
            stage=setup.stage,
            boards=setup.boards,
            limits=setup.limits,
            reference=artwork,
            sides=tuple(setup.references),
        )
        if artwork:
            identity = identity.model_copy(update={"side": artwork.side})
        return InspectionPlan(identity, settings, is_serial_inferred)

    def inspect_file(self, plan: InspectionPlan, image: StoredFile) -> NewScan:
        """Inspect each page of `image`, without storing anything. A bad image gives a `not_inspected` result."""
        inspection = self._run_inspector(plan.settings, self.files.get_path(image.sha256), image.name)
        pages = [(_get_page_identity(plan, page.page), _to_result(page, plan)) for page in inspection.pages]
        return NewScan(image, plan.settings, pages)

    def store_scan(self, scan: NewScan, skip_duplicate: bool = False) -> list[Record]:
        """See `InspectionStore.add_scan`."""
        records = self.inspections.add_scan(scan, skip_duplicate)
        for record in records:
            self.metrics.inspections.labels(record.summary.verdict).inc()
        return records

    def find_duplicate(self, plan: InspectionPlan, image: StoredFile) -> Record | None:
        """Find the inspection that an earlier upload of `image` with `plan` created, for its only or first page."""
        identities = dict.fromkeys(_get_page_identity(plan, page) for page in (None, 1))
        return next(filter(None, (self.inspections.find_duplicate(image, identity) for identity in identities)), None)

    def diagnose_frame(self, identity: BoardIdentity, source: BinaryIO) -> dict[str, Any]:
        """Assess the image file `source` against the reference that `identity` selects. Nothing is stored."""
        settings = self.create_plan(identity).settings
        if (reference := self._get_reference(settings)) is None:
            raise ConflictError("advice needs a reference; select a product that has one")
        with TemporaryDirectory() as directory:
            with (path := Path(directory, "frame")).open("wb") as file:
                copyfileobj(source, file)
            pixels = BoardImage(path).pixels()
        inspector = self.resources.get_inspector(settings.model)
        return inspector.diagnose(pixels, reference, stage=settings.stage).to_dict()

    def add_decision(self, inspection_id: int, decision: NewDecision) -> Record:
        record, is_new = self.inspections.add_decision(inspection_id, decision)
        if is_new:
            self.metrics.decisions.labels(decision.action).inc()
        return record

    def correct_identity(self, inspection_id: int, reviewer: str, changes: dict[str, str]) -> Record:
        """Set the fields of an inspection's identity that `changes` names, and append that to its history."""
        record = self.inspections.get_record(inspection_id)
        before = record.summary.identity
        after = before.model_copy(update=changes)
        mismatch = None
        required_sides = None
        if (after.product, after.side) != (before.product, before.side):
            product = self.products.find_product(after.product)
            artwork = _select_artwork(product, after.side) if product else None
            required_sides = tuple(product.setup.references) if product else ()
            if artwork:
                after = after.model_copy(update={"side": artwork.side})
                mismatch = not artwork.has_same_source(record.settings.reference)
            else:
                mismatch = bool(required_sides or record.settings.reference)
        if after == before:
            return record
        correction = NewAmendment(
            reviewer=reviewer, action="correct", before=before, after=after, reference_mismatch=mismatch
        )
        return self.inspections.correct_identity(inspection_id, correction, required_sides)

    def repeat_inspection(self, inspection_id: int, reviewer: str) -> Record:
        """Inspect a stored image with its product's current setup. The new inspection replaces the old one."""
        original = self.inspections.get_record(inspection_id)
        summary = original.summary
        if summary.voided:
            raise ConflictError(f"inspection {inspection_id} is voided")
        if summary.disposition == "fail":
            raise ConflictError(f"inspection {inspection_id} has a confirmed defect, which a new result would lose")
        plan = self.create_plan(summary.identity)
        if summary.product and not plan.has_product:
            raise ConflictError(f"no product named {summary.product} is set up; create it, or correct the board")
        source: ImageSource = self.files.get_path(summary.image_sha256)
        if summary.page is not None:
            with add_error_context(f"{summary.image}, page {summary.page}"):
                source = BoardImage(source, summary.page).pixels()
        result = _to_result(self._run_inspector(plan.settings, source, summary.image), plan) | {"page": summary.page}
        scan = NewScan(summary.file, plan.settings, [(plan.identity, result)])
        record = self.inspections.replace_inspection(original, scan, reviewer)
        self.metrics.inspections.labels(record.summary.verdict).inc()
        return record

    def add_to_reference(self, inspection_id: int, reviewer: str) -> Record:
        """Add a passed board's image to its product's reference, and append that to its history."""
        self.product_editor.add_capture(self.inspections.get_record(inspection_id))
        return self.inspections.add_amendment(inspection_id, NewAmendment(reviewer=reviewer, action="add_to_reference"))

    def _get_reference(self, settings: SettingsUsed) -> Reference | None:
        return self.resources.get_reference(settings.reference, settings.limits) if settings.reference else None

    def _run_inspector(self, settings: SettingsUsed, source: ImageSource, name: str) -> Inspection:
        inspector = self.resources.get_inspector(settings.model)
        reference = self._get_reference(settings)
        # Both options describe a comparison, so they wait until the product has a reference.
        stage = settings.stage if reference else None
        board_count = settings.boards if reference else None
        with self.metrics.inspection_seconds.time():
            return inspector.inspect(source, reference, settings.dpi, stage=stage, boards=board_count, name=name)


def _select_artwork(product: Product, side: str) -> Artwork | None:
    """Select the reference for `side`; for an empty `side`, the only one."""
    matches = [artwork for artwork in product.setup.references.values() if side in (artwork.side, "")]
    return matches[0] if len(matches) == 1 else None


def _get_page_identity(plan: InspectionPlan, page: int | None) -> BoardIdentity:
    """The pages of a file may be different boards, so they share a serial only if the sender stated it."""
    identity = plan.identity
    if page is None or not (plan.is_serial_inferred and identity.serial):
        return identity
    suffix = f" page {page}"
    return identity.model_copy(update={"serial": identity.serial[len(suffix) - MAX_LABEL_LENGTH :] + suffix})


def _to_result(inspection: Inspection, plan: InspectionPlan) -> Result:
    result = replace(inspection, other_pages=()).to_dict()  # each page is stored as a separate inspection
    return result | {"doubts": list_sign_off_reasons(result, plan.identity.product, plan.has_product)}
