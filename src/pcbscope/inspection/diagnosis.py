"""Tells a user who is setting up a camera or scanner how well it shows the board, and what to change."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Mask, UninspectedRegion
from pcbscope.imaging.io import BoardImage, ImageSource
from pcbscope.imaging.quality import DARKNESS_CAUSE, DEFOCUS_CAUSE, GLARE_CAUSE
from pcbscope.inspection.coverage import LOW_CONTRAST_CAUSE, OBSCURED_CAUSE, OUT_OF_VIEW_CAUSE
from pcbscope.inspection.mapping import CoordinateMapping
from pcbscope.inspection.pipeline import AlignedBoard, BoardPipeline, SegmentedBoard
from pcbscope.inspection.screening import TEXTURE_CAUSE
from pcbscope.reference.reference import Reference
from pcbscope.registration.locator import RegistrationError, locate_boards
from pcbscope.registration.transform import Registration

MIN_FEATURE_PX = 8  # across the narrowest trace and gap, at which a loss of 20% exceeds the measurement's error
MAX_BLUR_FEATURES = 0.25  # the edge blur's sigma, as a fraction of the narrowest feature
MAX_NOISE = 0.12
GLARE_LEVEL = 250

_ADVICE_BY_CAUSE = {
    OUT_OF_VIEW_CAUSE: "Part of the board is outside the image: center it, or move the camera back.",
    LOW_CONTRAST_CAUSE: (
        "In places, copper cannot be told from substrate: use diffuse light and a matte background of another color "
        "than the pads, or inspect before the solder mask is applied."
    ),
    OBSCURED_CAUSE: "Reflections hide copper edges: diffuse the light, or use crossed polarizers.",
    TEXTURE_CAUSE: (
        "Reflections or texture hide the finest defects: use a flatbed scanner, diffuse light or crossed polarizers, "
        "or inspect before the solder mask is applied."
    ),
    GLARE_CAUSE: "Glare hides part of the board: diffuse the light or move it, or lower the exposure.",
    DARKNESS_CAUSE: "Part of the board is too dark: light it evenly.",
    DEFOCUS_CAUSE: "Part of the board is out of focus: hold the camera square to it, or close the aperture.",
}

PipelineFactory = Callable[[BoardImage, Registration], BoardPipeline]


@dataclass(frozen=True)
class Diagnosis:
    """Lengths in px are in the file frame. A figure that could not be measured is None."""

    image: str
    reference: str
    is_acceptable: bool
    advice: list[str]
    pixels_per_mm: float | None = None
    min_width_px: float | None = None  # across the narrowest trace
    min_spacing_px: float | None = None  # across the narrowest gap
    detection_limit_px: float | None = None
    detection_limit_mm: float | None = None
    blur_px: float | None = None  # the sigma of the edges' blur
    sharpness: float | None = None  # the part of an edge's step that lies within one px, from 0 to 1
    contrast: float | None = None  # gray levels between copper and substrate
    noise: float | None = None  # as a fraction of the contrast
    glare: float | None = None  # the fraction of the board that is overexposed
    coverage: float | None = None
    unseen: tuple[UninspectedRegion, ...] = ()
    overlay_image: bytes | None = field(default=None, repr=False)  # JPEG, if it was asked for

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON that `pcbscope diagnose --json` prints."""
        fields = asdict(self)
        del fields["overlay_image"]
        return fields | {"unseen": [{"cause": cause, "box": np.round(box, 1).tolist()} for cause, box in self.unseen]}


def diagnose_capture(
    source: ImageSource, reference: Reference, create_pipeline: PipelineFactory, annotate: bool
) -> Diagnosis:
    """Diagnose the first board of `reference` in the image `source`. With `annotate`, draw the overlay too."""
    diagnosis = Diagnosis(BoardImage.get_source_name(source), reference.name, False, [])
    image = None
    registration = None
    try:
        image = BoardImage(source)
        registration, *neighbors = locate_boards(image, reference).instances
        pipeline = create_pipeline(image, registration)
        diagnosis = _measure_board(diagnosis, image, pipeline, registration, neighbors)
    except NotInspectableError as error:
        registration = error.best if isinstance(error, RegistrationError) else registration
        diagnosis = replace(diagnosis, advice=[f"The board cannot be inspected: {error}."])
    if annotate and image and registration:
        diagnosis = replace(diagnosis, overlay_image=_draw_overlay(diagnosis, image, reference, registration))
    return diagnosis


def _measure_board(
    diagnosis: Diagnosis,
    image: BoardImage,
    pipeline: BoardPipeline,
    registration: Registration,
    neighbors: list[Registration],
) -> Diagnosis:
    prepared = pipeline.prepared
    dpi = prepared.reference.dpi and prepared.reference.dpi * registration.scale
    mapping = CoordinateMapping(prepared.scaled.scale, image.width, image.height, dpi, registration)
    board = pipeline.align_board(image, registration, neighbors)
    segmented = pipeline.segment_board(board)
    analysis = pipeline.analyze_segmented_board(board, segmented)
    assert analysis.rule_report is not None
    copper = segmented.segmentation.copper
    blur = copper.blur_px * mapping.pixel_size
    pixel_mm = mapping.convert_to_mm(1000 / mapping.pixel_size)
    diagnosis = replace(
        diagnosis,
        pixels_per_mm=pixel_mm and round(1000 / pixel_mm, 1),
        min_width_px=mapping.convert_to_px(prepared.geometry.min_width_px),
        min_spacing_px=mapping.convert_to_px(prepared.geometry.min_spacing_px),
        detection_limit_px=mapping.convert_to_px(analysis.rule_report.detection_limit_px),
        detection_limit_mm=mapping.convert_to_mm(analysis.rule_report.detection_limit_px),
        blur_px=round(blur, 2),
        sharpness=round(math.erf(0.5 / (math.sqrt(2) * blur)), 2) if blur else 1.0,
        contrast=_measure_contrast(segmented),
        noise=round(copper.noise, 3),
        glare=_measure_glare(board, segmented.segmentation.visible & prepared.layers.interior),
        coverage=analysis.coverage and round(analysis.coverage, 4),
        unseen=tuple(map(mapping.map_region, analysis.uninspected_regions)),
    )
    advice = list(dict.fromkeys(_generate_advice(diagnosis)))
    return replace(diagnosis, advice=advice, is_acceptable=not advice)


def _measure_contrast(segmented: SegmentedBoard) -> float:
    return round(float(np.median(segmented.colors.conductor.contrast)), 1) if segmented.colors else 255.0


def _measure_glare(board: AlignedBoard, area: Mask) -> float:
    if board.pixels.shape[2:] != (3,) or not cv2.hasNonZero(area):
        return 0.0
    is_overexposed = cv2.inRange(board.pixels, np.full(3, GLARE_LEVEL), np.full(3, 255))
    return round(cv2.countNonZero(is_overexposed & area) / cv2.countNonZero(area), 4)


def _generate_advice(diagnosis: Diagnosis) -> Iterator[str]:
    narrowest = min(filter(None, (diagnosis.min_width_px, diagnosis.min_spacing_px)), default=None)
    if narrowest and narrowest < MIN_FEATURE_PX - 0.5:
        factor = MIN_FEATURE_PX / narrowest
        target = f", to {diagnosis.pixels_per_mm * factor * 25.4:.0f} dpi" if diagnosis.pixels_per_mm else ""
        yield (
            f"The narrowest trace or gap is {narrowest:.1f} px wide, and {MIN_FEATURE_PX} px are needed: "
            f"raise the resolution {factor:.1f} times{target}."
        )
    if (diagnosis.blur_px or 0) > MAX_BLUR_FEATURES * max(narrowest or math.inf, MIN_FEATURE_PX):
        yield f"Edges are blurred by {diagnosis.blur_px} px: focus again, and hold the camera still."
    if (diagnosis.noise or 0) > MAX_NOISE:
        yield "The contrast is low for the noise and texture: add diffuse light, and lower the camera's gain."
    for cause, _ in diagnosis.unseen:
        yield _ADVICE_BY_CAUSE.get(cause, f"Part of the board cannot be inspected: {cause}.")


def _draw_overlay(diagnosis: Diagnosis, image: BoardImage, reference: Reference, registration: Registration) -> bytes:
    from pcbscope.inspection.visualization import VERDICT_COLORS, BoardCanvas, encode_jpeg

    canvas = BoardCanvas(image.pixels())
    canvas.draw_reference_edges(reference, registration)
    canvas.mark_regions(diagnosis.unseen)
    title, verdict = ("ACCEPTABLE", "pass") if diagnosis.is_acceptable else ("ADJUST", "review")
    summary = "The reference's edges are drawn where they were found."
    canvas.write_header(title, VERDICT_COLORS[verdict], summary, " ".join(diagnosis.advice))
    return encode_jpeg(canvas.image)
