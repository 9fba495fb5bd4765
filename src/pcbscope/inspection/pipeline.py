"""The stages between a registered board and its analysis: align, segment, check rules, detect, fuse."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.comparison.differencing import compute_difference_mask, find_unexplained_differences
from pcbscope.comparison.expected_photo import render_expected_photo
from pcbscope.core.detections import OTHER, Detections
from pcbscope.core.types import Array, ImageArray, Mask, Modality, Polarity, Stage, UninspectedRegion
from pcbscope.imaging.channels import RGB_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.illumination import match_illumination
from pcbscope.imaging.io import BoardImage
from pcbscope.imaging.morphology import binarize_mask, find_regions
from pcbscope.imaging.quality import assess_photo_quality, check_scan_quality
from pcbscope.inference.detector import Detector
from pcbscope.inspection.analysis import BoardAnalysis, Defect
from pcbscope.inspection.coverage import compute_coverage, find_uninspected_regions
from pcbscope.inspection.foreign_material import add_foreign_material
from pcbscope.inspection.fusion import Fusion
from pcbscope.inspection.good_captures import CaptureComparison
from pcbscope.inspection.pad_defects import rename_pad_defects
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.inspection.screening import drop_unresolved_findings, screen_findings
from pcbscope.inspection.sparse_detection import detect_near_boxes
from pcbscope.reference.scaled import resize_layer
from pcbscope.registration.resampling import warp_to_reference
from pcbscope.registration.transform import Registration
from pcbscope.rules.checker import check_rules
from pcbscope.segmentation.materials import MaterialMap
from pcbscope.segmentation.photo import BoardColors, fit_board_colors, is_finished_board, segment_photo
from pcbscope.segmentation.result import Segmentation
from pcbscope.segmentation.scan import segment_scan

NEIGHBOR_MARGIN_PX = 8
DIFFERENCE_GAP_PX = 8
MIN_QUALITY_SIDE_PX = 320
MIN_QUALITY_RESIZE_RATIO = 0.85


class AlignedBoard(NamedTuple):
    """One board of an image, in the aligned frame."""

    pixels: ImageArray  # RGB for a photo
    in_view: Mask
    owned: Mask  # in view, and no part of another board
    modality: Modality
    is_inverted: bool  # a scan that is the negative of its reference


class SegmentedBoard(NamedTuple):
    segmentation: Segmentation
    materials: MaterialMap
    colors: BoardColors | None  # None for a scan


class PhotoPair(NamedTuple):
    """RGB in the working frame. Wherever nothing is inspected, `expected` equals `photo`."""

    photo: ImageArray
    expected: ImageArray
    contrast_levels: float  # across a copper edge
    differences: Mask | None  # from a reference photo
    uninspected_regions: list[UninspectedRegion]  # in the aligned frame


@dataclass(frozen=True, eq=False)
class BoardPipeline:
    """Inspects the boards of one image against `prepared`, with `detector` at `working_scale` of the aligned frame."""

    prepared: PreparedReference
    detector: Detector
    working_scale: float
    stage: Stage | None  # None: told from the image
    min_score: float

    def analyze_board(self, board: AlignedBoard) -> BoardAnalysis:
        """Run the stages after the alignment. Raises `NotInspectableError` if the capture is unusable."""
        return self.analyze_segmented_board(board, self.segment_board(board))

    def analyze_segmented_board(self, board: AlignedBoard, segmented: SegmentedBoard) -> BoardAnalysis:
        prepared = self.prepared
        segmentation = segmented.segmentation
        thresholds = self.detector.metadata.thresholds
        pair = self.create_photo_pair(board, segmented) if segmented.colors else None
        report = check_rules(
            segmentation.copper, prepared.geometry, prepared.limits, segmentation.stage, prepared.config.rules
        )
        findings = drop_unresolved_findings(report)
        detections = self.detect_defects(segmented, pair, [finding.box for finding in findings])

        listed = detections.filter_by_score(thresholds.review)
        screening = screen_findings(prepared, segmented.materials, segmentation, findings, listed.boxes)
        report = replace(report, detection_limit_px=max(report.detection_limit_px, screening.min_detection_limit_px))

        differences = pair.differences if pair else None
        defects = Fusion(prepared, segmentation, thresholds, differences).fuse(detections, screening.findings)
        if pair and segmented.materials.is_finished and segmentation.foreign is not None:
            defects = add_foreign_material(
                defects, prepared, segmented.materials, segmentation.foreign, pair[:2], thresholds.review
            )
        if differences is not None:
            defects += self._find_other_differences(differences, defects)
        if prepared.reference.captures:
            defects = self.create_capture_comparison(board, pair).dismiss_false_calls(defects, thresholds.review)

        regions = find_uninspected_regions(prepared, segmentation, board.in_view, report)
        regions += screening.uninspected_regions
        regions += pair.uninspected_regions if pair else []
        return BoardAnalysis(
            defects,
            regions,
            self._get_polarity(board),
            segmentation.stage,
            report,
            compute_coverage(self.prepared, segmentation, report),
        )

    def align_board(self, image: BoardImage, registration: Registration, neighbors: list[Registration]) -> AlignedBoard:
        """Warp the board at `registration` into the aligned frame. `neighbors` are the other boards in `image`."""
        scaled = self.prepared.scaled
        pixels, in_view = warp_to_reference(image, registration, scaled.scale, scaled.size)
        if image.modality is Modality.PHOTO:
            pixels = np.ascontiguousarray(convert_channels(pixels, RGB_CHANNEL_COUNT))
        owned = in_view & ~self._mask_neighbors(registration, neighbors) if neighbors else in_view
        return AlignedBoard(pixels, in_view, owned, image.modality, registration.is_inverted)

    def segment_board(self, board: AlignedBoard) -> SegmentedBoard:
        prepared = self.prepared
        config = prepared.config.segmentation
        if board.modality is Modality.SCAN:
            stage = self.stage or Stage.DRILLED
            has_white_copper = board.is_inverted != (prepared.source_copper.polarity is Polarity.INVERTED)
            segmentation = segment_scan(board.pixels, board.owned, prepared.layers, stage, has_white_copper, config)
            return SegmentedBoard(segmentation, prepared.bare_materials, None)
        stage = self.stage or self._classify_stage(board)
        is_finished = stage is Stage.FINISHED and not prepared.is_photo
        materials = prepared.finished_materials if is_finished else prepared.bare_materials
        colors = fit_board_colors(board.pixels, board.owned, materials)
        return SegmentedBoard(segment_photo(board.pixels, board.owned, materials, colors, stage), materials, colors)

    def create_photo_pair(self, board: AlignedBoard, segmented: SegmentedBoard) -> PhotoPair:
        """Resize the photo for the network, and give it the reference photo or a rendering of the artwork."""
        assert segmented.colors is not None
        prepared = self.prepared
        size = self._working_size
        photo = resize_layer(board.pixels, size)
        visible: Mask = cv2.resize(segmented.segmentation.visible, size, interpolation=cv2.INTER_NEAREST_EXACT)
        if prepared.is_photo:
            expected = match_illumination(prepared.get_resized("photo", prepared.photo, size), photo, visible)
        else:
            weights = prepared.get_layer_weights(segmented.materials, size)
            expected = render_expected_photo(
                weights, segmented.colors, segmented.segmentation.stage is not Stage.ETCHED
            )
        cv2.copyTo(photo, ~visible, expected)
        regions = self._check_photo_quality(photo, expected, board)
        contrast = float(np.median(np.abs(segmented.colors.conductor.difference[::4, ::4]).max(axis=2)))
        differences = None
        if prepared.is_photo:
            differences = compute_difference_mask(photo, expected, contrast, prepared.config.differencing)
        return PhotoPair(photo, expected, contrast, differences, regions)

    def create_capture_comparison(self, board: AlignedBoard, pair: PhotoPair | None = None) -> CaptureComparison:
        """Prepare `board` to become a good capture or, with its `pair` if it is a photo, to be compared with those."""
        comparison = CaptureComparison(
            self.prepared, board.pixels, board.owned, board.modality, board.is_inverted, self._working_size
        )
        return replace(comparison, contrast_levels=pair.contrast_levels) if pair else comparison

    def detect_defects(
        self, segmented: SegmentedBoard, pair: PhotoPair | None, finding_boxes: list[list[float]]
    ) -> Detections:
        """Run the network. Its boxes, like the rules' `finding_boxes`, are in the aligned frame."""
        min_score = min(self.min_score, self.prepared.config.fusion.min_support_score)
        if pair is None or self.detector.metadata.kind is Modality.SCAN:
            image, expected = self._create_copper_pair(segmented)
        else:
            image, expected = pair.photo, pair.expected
        scales = self._get_box_scales(image)
        if pair and pair.differences is not None:
            boxes = np.vstack(
                [
                    find_regions(pair.differences, OTHER, 1, DIFFERENCE_GAP_PX).boxes,
                    np.reshape(finding_boxes, (-1, 4)) / scales,
                ]
            )
            detections = detect_near_boxes(self.detector, image, expected, boxes, min_score)
            if (unlabeled := self.prepared.layers.unlabeled) is not None:
                pads = self.prepared.get_resized("pads", unlabeled, self._working_size)
                detections = rename_pad_defects(detections, pair.photo, pair.expected, pair.differences, pads)
        else:
            detections = self.detector.detect(image, expected, min_score).detections
        return detections.replace_boxes(detections.boxes * scales)

    def _check_photo_quality(
        self, photo: ImageArray, expected: ImageArray, board: AlignedBoard
    ) -> list[UninspectedRegion]:
        """Blur is judged relative to the traces, and never on an enlarged photo."""
        prepared = self.prepared
        scale = prepared.config.preparation.quality_feature_width_px / prepared.feature_width_px
        scale = min(max(scale, MIN_QUALITY_SIDE_PX / min(prepared.scaled.size)), self.working_scale, 1)
        size = photo.shape[1::-1]
        if scale < MIN_QUALITY_RESIZE_RATIO * self.working_scale:
            size = (round(prepared.scaled.size[0] * scale), round(prepared.scaled.size[1] * scale))
        area = prepared.get_resized("interior", prepared.layers.interior, size)
        area = area & cv2.resize(board.owned, size, interpolation=cv2.INTER_NEAREST)
        photo, expected = (resize_layer(image, size) for image in (photo, expected))
        regions = assess_photo_quality(photo, prepared.config.quality, area, expected).uninspected_regions
        return [
            region._replace(box=np.multiply(region.box, self._get_box_scales(photo)).tolist()) for region in regions
        ]

    @property
    def _working_size(self) -> tuple[int, int]:
        width, height = self.prepared.scaled.size
        return max(round(width * self.working_scale), 1), max(round(height * self.working_scale), 1)

    def _get_box_scales(self, working_image: Array) -> Array:
        """The factors from the working frame to the aligned frame, for x1, y1, x2, y2."""
        return np.tile(np.divide(self.prepared.scaled.size, working_image.shape[1::-1]), 2)

    def _classify_stage(self, board: AlignedBoard) -> Stage:
        prepared = self.prepared
        if prepared.reference.artwork is None:
            return Stage.DRILLED
        is_finished = is_finished_board(
            board.pixels, board.owned, prepared.finished_materials, prepared.config.segmentation
        )
        return Stage.FINISHED if is_finished else Stage.DRILLED

    def _mask_neighbors(self, registration: Registration, neighbors: list[Registration]) -> Mask:
        """On a tight panel, other boards lie within the margin of artwork that has no outline."""
        layers = self.prepared.layers
        scale = self.prepared.scaled.scale
        mask = np.zeros_like(layers.copper)
        if layers.has_outline:
            return mask
        hull = max(cv2.findContours(layers.interior, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)[:, 0]
        for neighbor in neighbors:
            corners = registration.map_to_reference(neighbor.map_to_image(hull / scale)) * scale
            polygon = corners.clip(-1e6, 1e6).round().astype(np.int32)
            cv2.fillPoly(mask, [polygon], 255)
            cv2.polylines(mask, [polygon], True, 255, NEIGHBOR_MARGIN_PX)
        return np.asarray(mask & ~layers.interior)

    def _create_copper_pair(self, segmented: SegmentedBoard) -> tuple[Array, Array]:
        """The input of a scan model. The rules alone check the artwork's holes."""
        copper = segmented.segmentation.copper
        reference = self.prepared.layers.copper
        is_compared: Mask = (
            copper.valid if self.prepared.layers.holes is None else copper.valid & ~segmented.materials.drilled
        )
        size = self._working_size
        capture = binarize_mask(resize_layer(cv2.copyTo(copper.fraction, is_compared, reference.copy()), size))
        if segmented.colors is None:
            check_scan_quality(capture)
        return capture[..., None], binarize_mask(self.prepared.get_resized("copper", reference, size))[..., None]

    def _find_other_differences(self, differences: Mask, defects: list[Defect]) -> list[Defect]:
        """The parts of the mask `differences`, in the working frame, that are none of `defects`."""
        scales = self._get_box_scales(differences)
        review_score = self.detector.metadata.thresholds.review
        explained = np.reshape([defect.box for defect in defects if defect.score >= review_score], (-1, 4)) / scales
        others = find_unexplained_differences(differences, explained, self.prepared.config.differencing)
        return [Defect(name, score, np.multiply(box, scales).tolist(), "unsure") for name, score, box in others]

    def _get_polarity(self, board: AlignedBoard) -> Polarity:
        polarity = self.prepared.source_copper.polarity
        if board.modality is Modality.PHOTO or polarity is Polarity.UNKNOWN:
            return polarity
        return Polarity.INVERTED if board.is_inverted != (polarity is Polarity.INVERTED) else Polarity.NORMAL
