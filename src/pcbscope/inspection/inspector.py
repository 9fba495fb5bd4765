"""The public `Inspector`: validates arguments, selects the model, and runs the pipeline on each page and board."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pcbscope.core.errors import NotInspectableError, PcbscopeError
from pcbscope.core.types import Modality, Stage, UninspectedRegion
from pcbscope.imaging.io import BoardImage, ImageSource, MultiplePagesError
from pcbscope.imaging.quality import assess_photo_quality, check_scan_quality
from pcbscope.inference.backends import Device, check_device
from pcbscope.inference.detector import Detector, get_default_model_name
from pcbscope.inference.scale_selection import check_dpi
from pcbscope.inspection.analysis import BoardAnalysis
from pcbscope.inspection.assembly import AnalyzedBoard, assemble_inspection
from pcbscope.inspection.config import InspectionConfig
from pcbscope.inspection.mapping import CoordinateMapping
from pcbscope.inspection.pipeline import BoardPipeline
from pcbscope.inspection.preparation import prepare_reference
from pcbscope.inspection.reference_copper import get_reference_copper
from pcbscope.inspection.result import Inspection
from pcbscope.inspection.standalone import analyze_without_reference
from pcbscope.inspection.verdict import FAILING_SEVERITIES, REFUSAL_VERDICT, get_verdict_rank
from pcbscope.reference.good_capture import GoodCapture
from pcbscope.reference.reference import Reference
from pcbscope.registration.locator import RegistrationError, locate_boards
from pcbscope.registration.transform import Registration

if TYPE_CHECKING:
    from pcbscope.cam.layers import Side
    from pcbscope.inspection.diagnosis import Diagnosis

WEAK_MODEL_CAUSE = "the model misses too much of its own validation set to pass a board; train it for longer"
QUALITY_CHECK_SIDE_PX = 800
MODALITY_NAMES = {Modality.PHOTO: "a photo", Modality.SCAN: "a binarized scan"}


@dataclass(frozen=True)
class _Request:
    """The validated arguments of one call."""

    reference: Reference | None
    dpi: float | None
    stage: Stage | None
    board_count: int | None = None
    annotate: bool = False


class Inspector:
    """Inspects boards. Keep one, since it keeps its models loaded; threads may share it.

    `model` is a shipped model's name or a model file. By default, each image gets the shipped model that suits it.
    `min_score` sets which defects are listed, and has no effect on the verdict.
    `device` is where the network runs, and `threads` the maximum number of cores that it uses; by default, all.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Detector | None = None,
        min_score: float | None = None,
        device: Device = "cpu",
        threads: int | None = None,
    ):
        check_device(device)
        if min_score is not None and not 0 <= min_score <= 1:
            raise PcbscopeError(f"the minimum score must be from 0 to 1, not {min_score}")
        self.min_score = min_score
        self.config = InspectionConfig()
        self._load_detector = partial(Detector.load, device=device, threads=threads)
        self.model = model if model is None or isinstance(model, Detector) else self._load_detector(model)
        self._shipped_detectors: dict[str, Detector] = {}
        self._used_names: set[str] = set()

    @property
    def loaded_models(self) -> list[Detector]:
        """The models that have looked for defects so far."""
        return [self.model] if self.model else [self._shipped_detectors[name] for name in sorted(self._used_names)]

    def inspect(
        self,
        image: ImageSource,
        reference: Reference | ImageSource | None = None,
        dpi: float | None = None,
        *,
        side: Side | None = None,
        mirror: bool = False,
        stage: Stage | str | None = None,
        boards: int | None = None,
        name: str | None = None,
        annotate: bool = False,
    ) -> Inspection:
        """Inspect `image`, which is a path or a uint8 gray or RGB array.

        `reference` is a `Reference`, or a source from which one is made with `side` and `mirror`. `dpi` is the image's
        resolution. `stage` is "etched", "drilled" or "finished"; by default, it is told from the image. An image with
        fewer than `boards` boards does not pass. `name` replaces the path in the result. With `annotate`, the result
        holds its annotated image.

        A bad image is `not_inspected`, with the reason. A bad argument or reference raises `PcbscopeError`.
        """
        self.check_arguments(reference, dpi, stage, boards)
        request = _Request(
            open_reference(reference, side, mirror), dpi, Stage(stage) if stage else None, boards, annotate
        )
        name = name or BoardImage.get_source_name(image)
        try:
            return self._inspect_page(image, name, None, request)
        except MultiplePagesError as file:
            pages = [self._inspect_page(image, name, page, request) for page in file.pages]
        worst = min(pages, key=lambda result: get_verdict_rank(result.verdict))
        return replace(worst, other_pages=tuple(result for result in pages if result is not worst))

    def diagnose(
        self,
        image: ImageSource,
        reference: Reference | ImageSource,
        *,
        side: Side | None = None,
        mirror: bool = False,
        stage: Stage | str | None = None,
        annotate: bool = False,
    ) -> Diagnosis:
        """Measure how well `image` shows the board of `reference`, and say what to change. See `inspect`."""
        from pcbscope.inspection.diagnosis import diagnose_capture

        self.check_arguments(reference, None, stage, None)
        opened = open_reference(reference, side, mirror)
        if opened is None:
            raise PcbscopeError("a diagnosis needs a reference")
        request = _Request(opened, None, Stage(stage) if stage else None)

        def create_pipeline(board: BoardImage, registration: Registration) -> BoardPipeline:
            return self._create_pipeline(request, self._select_detector(board, opened), registration)

        return diagnose_capture(image, opened, create_pipeline, annotate)

    def create_good_captures(self, image: ImageSource, reference: Reference, name: str) -> list[GoodCapture]:
        """Inspect `image` for `Reference.with_capture`, and return each board in it as a good capture called `name`.

        Raises `PcbscopeError` if it cannot be inspected against `reference`, or if a board in it fails.
        """
        board_image = BoardImage(image)
        detector = self._select_detector(board_image, reference)
        thresholds = detector.metadata.thresholds
        registrations = locate_boards(board_image, reference).instances
        pipeline = self._create_pipeline(_Request(reference, None, None), detector, registrations[0])
        captures = []
        for registration in registrations:
            neighbors = [other for other in registrations if other is not registration]
            board = pipeline.align_board(board_image, registration, neighbors)
            defects = [defect for defect in pipeline.analyze_board(board).defects if defect.score >= thresholds.review]
            if failing := sorted({defect.class_name for defect in defects if defect.severity in FAILING_SEVERITIES}):
                raise PcbscopeError(f"it is not a good board: it fails with {', '.join(failing)}")
            captures.append(pipeline.create_capture_comparison(board).create_capture(name, defects))
        return captures

    def check_arguments(
        self, reference: Reference | ImageSource | None, dpi: float | None, stage: str | None, boards: int | None
    ) -> None:
        """Raise the `PcbscopeError` that `inspect` would raise for any image with these arguments."""
        check_dpi(dpi)
        if stage is not None and stage not in Stage:
            raise PcbscopeError(f"the stage must be one of {', '.join(Stage)}, not {stage!r}")
        if boards is not None and boards < 1:
            raise PcbscopeError(f"the number of boards must be at least 1, not {boards}")
        if reference is None and boards is not None:
            raise PcbscopeError("boards can be counted only against a reference")
        if reference is None and self.model and self.model.metadata.uses_reference:
            raise PcbscopeError(f"the model {self.model.metadata.name} needs a reference")

    def _inspect_page(self, source: ImageSource, name: str, page: int | None, request: _Request) -> Inspection:
        image = None
        best_registration = None
        try:
            image = BoardImage(source, page, may_reread=True)
            result = self._inspect_image(image, request)
        except MultiplePagesError:
            raise
        except NotInspectableError as error:
            best_registration = error.best if isinstance(error, RegistrationError) else None
            result = _create_refusal(image, str(error), request)
        except (MemoryError, cv2.error, np.linalg.LinAlgError) as error:  # one odd image must not end a batch
            reason = f"the image could not be processed: {str(error).strip() or 'out of memory'}"
            result = _create_refusal(image, reason, request)
        result = replace(result, image=name, page=page)
        if request.annotate and image:
            from pcbscope.inspection.visualization import encode_annotated_image

            content = encode_annotated_image(image, result, request.reference, best_registration)
            result = replace(result, annotated_image=content)
        return result

    def _inspect_image(self, image: BoardImage, request: _Request) -> Inspection:
        if request.reference:
            image.pixels()  # the rules need the full resolution, so the modality is not told from a second decoding
        detector = self._select_detector(image, request.reference)
        if request.reference:
            boards, regions = self._analyze_boards(image, request, detector)
        else:
            min_score = self._get_detection_threshold(detector)
            boards = [analyze_without_reference(image, detector, request.dpi, min_score, self.config)]
            regions = []
        whole_image = [0.0, 0.0, float(image.width), float(image.height)]
        if request.board_count and len(boards) < request.board_count:
            regions.append(
                UninspectedRegion(f"only {len(boards)} of {request.board_count} boards were found", whole_image)
            )
        if detector.metadata.is_weak:
            regions.append(UninspectedRegion(WEAK_MODEL_CAUSE, whole_image))
        listed_score = detector.metadata.thresholds.review if self.min_score is None else self.min_score
        return assemble_inspection(image, request.reference, boards, regions, detector, listed_score)

    def _analyze_boards(
        self, image: BoardImage, request: _Request, detector: Detector
    ) -> tuple[list[AnalyzedBoard], list[UninspectedRegion]]:
        reference = request.reference
        assert reference is not None
        try:
            locations = locate_boards(image, reference, request.dpi)
        except RegistrationError:
            if image.modality is Modality.PHOTO:  # a poor capture is a more useful cause than a mismatch
                scale = min(QUALITY_CHECK_SIDE_PX / max(image.width, image.height), 1)
                assess_photo_quality(image.pixels(scale), self.config.quality)
            raise
        pipeline = self._create_pipeline(request, detector, locations.instances[0])
        scaled = pipeline.prepared.scaled
        to_mm = np.array(reference.artwork.to_mm) if reference.artwork else None
        boards = []
        for registration in locations.instances:
            neighbors = [other for other in locations.instances if other is not registration]
            try:
                analysis = pipeline.analyze_board(pipeline.align_board(image, registration, neighbors))
            except NotInspectableError as error:
                if not neighbors:
                    raise
                region = UninspectedRegion(str(error), (registration.bounds * scaled.scale).tolist())
                analysis = BoardAnalysis(uninspected_regions=[region], refusal=str(error))
            dpi = reference.dpi * registration.scale if reference.dpi else request.dpi
            mapping = CoordinateMapping(scaled.scale, image.width, image.height, dpi, registration, to_mm)
            boards.append(AnalyzedBoard(analysis, mapping))
        return boards, list(locations.unmatched_regions)

    def _create_pipeline(self, request: _Request, detector: Detector, registration: Registration) -> BoardPipeline:
        reference = request.reference
        assert reference is not None
        copper = get_reference_copper(reference, self._get_shipped_detector, self.config)
        prepared = prepare_reference(reference, copper, registration.scale, self.config)
        reference_dpi = reference.dpi or (request.dpi and request.dpi / registration.scale)
        working_scale = prepared.select_working_scale(detector.metadata, reference_dpi)
        return BoardPipeline(prepared, detector, working_scale, request.stage, self._get_detection_threshold(detector))

    def _get_detection_threshold(self, detector: Detector) -> float:
        """The verdict needs every detection from the review threshold up, whatever is listed."""
        review_score = detector.metadata.thresholds.review
        return review_score if self.min_score is None else min(self.min_score, review_score)

    def _select_detector(self, image: BoardImage, reference: Reference | None) -> Detector:
        modality = image.modality
        if reference and (reference.modality, modality) == (Modality.PHOTO, Modality.SCAN):
            check_scan_quality(image.get_channels(Modality.SCAN, 1)[..., 0])  # a blank frame looks like a scan
            raise NotInspectableError("the image is a binarized scan, and the reference is a photo")
        if not self.model:
            name = get_default_model_name(modality, reference is not None)
            detector = self._get_shipped_detector(name)
            self._used_names.add(name)
            return detector
        detector = self.model.resolve_modality(modality)
        model_modality = detector.metadata.kind
        # Against artwork, a scan model can inspect the copper mask of a photo.
        if model_modality not in (modality, reference and reference.modality):
            raise NotInspectableError(
                f"the image is {MODALITY_NAMES[modality]}, and the model is for {MODALITY_NAMES[model_modality]}"
            )
        return detector

    def _get_shipped_detector(self, name: str) -> Detector:
        if name not in self._shipped_detectors:
            self._shipped_detectors[name] = self._load_detector(name)
        return self._shipped_detectors[name]


def open_reference(source: Reference | ImageSource | None, side: Side | None, mirror: bool) -> Reference | None:
    """Return `source` as a `Reference`. `side` and `mirror` apply only to a source that is not yet one."""
    if source is not None and not isinstance(source, Reference):
        return Reference(source, side=side, mirror=mirror)
    if side or mirror:
        raise PcbscopeError("a side and mirroring apply to the files of a reference; give them with those")
    return source


def _create_refusal(image: BoardImage | None, reason: str, request: _Request) -> Inspection:
    width, height = (image.width, image.height) if image else (None, None)
    reference_name = request.reference.name if request.reference else None
    return Inspection("", REFUSAL_VERDICT, width, height, reason, reference=reference_name)
