"""Draws a result: the board with numbered boxes, and below it each defect enlarged beside its reference."""

import math
import textwrap
from io import BytesIO

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw

from pcbscope.core.detections import OTHER
from pcbscope.core.errors import NotInspectableError
from pcbscope.core.transforms import transform_points
from pcbscope.core.types import ImageArray, Modality
from pcbscope.imaging.drawing import (
    BACKGROUND_COLOR,
    DEFECT_COLOR,
    REVIEW_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    UNINSPECTED_COLOR,
    Box,
    compute_crop_transform,
    draw_enlarged_crop,
    load_font,
    warp_crop,
)
from pcbscope.imaging.io import BoardImage, resize_image
from pcbscope.inspection.result import DefectAttributes, Inspection
from pcbscope.inspection.verdict import FAILING_SEVERITIES, REFUSAL_VERDICT
from pcbscope.reference.reference import Reference
from pcbscope.registration.resampling import warp_to_image
from pcbscope.registration.transform import Registration

MAX_CROP_COUNT = 400  # every defect is boxed, but a JPEG's height is limited
WIDTH_PX = 1600
MAX_BOARD_HEIGHT_PX = 1600
HEADER_HEIGHT_PX = 84
COLUMN_COUNT = 8
GAP_PX = 12
CAPTION_HEIGHT_PX = 70
CROP_SIDE_PX = (WIDTH_PX - GAP_PX) // COLUMN_COUNT - GAP_PX
VERDICT_COLORS = {"pass": "#5fe08a", "review": REVIEW_COLOR, "fail": DEFECT_COLOR, "not_inspected": UNINSPECTED_COLOR}


def encode_annotated_image(
    image: BoardImage, result: Inspection, reference: Reference | None, overlay: Registration | None = None
) -> bytes | None:
    """Return `draw_annotated_image` as JPEG. A refused image has one only if there is an `overlay` to show."""
    if result.verdict == REFUSAL_VERDICT and overlay is None:
        return None
    try:
        annotated = draw_annotated_image(image.pixels(), result, reference, overlay)
    except NotInspectableError:  # too thin to be resized
        return None
    return encode_jpeg(annotated)


def encode_jpeg(image: Image.Image) -> bytes:
    content = BytesIO()
    image.save(content, "JPEG", quality=90, subsampling=0)
    return content.getvalue()


def draw_annotated_image(
    pixels: ImageArray, result: Inspection, reference: Reference | None = None, overlay: Registration | None = None
) -> Image.Image:
    """Draw `result` on `pixels`, the inspected image at full size. At `overlay`, the edges of `reference` are drawn."""
    crop_count = min(len(result.defects), MAX_CROP_COUNT)
    columns_per_defect = 2 if reference else 1
    row_count = math.ceil(crop_count * columns_per_defect / COLUMN_COUNT)
    canvas = BoardCanvas(pixels, row_count * (CROP_SIDE_PX + CAPTION_HEIGHT_PX))
    if reference and overlay:
        canvas.draw_reference_edges(reference, overlay)
    canvas.mark_regions(result.unseen)
    for number, copy in enumerate(result.copies if len(result.copies) > 1 else (), 1):
        label = f"board {number}: {copy.verdict.replace('_', ' ')}"
        canvas.mark_box(copy.box, label, VERDICT_COLORS[copy.verdict], is_label_inside=True, margin=-4)
    for index, ((_, _, box), attributes) in enumerate(zip(result.defects, result.details, strict=True)):
        canvas.mark_box(box, str(index + 1), _get_defect_color(attributes))
        if index < crop_count:
            row, column = divmod(index * columns_per_defect, COLUMN_COUNT)
            x = GAP_PX + column * (CROP_SIDE_PX + GAP_PX)
            y = canvas.board_bottom + GAP_PX + row * (CROP_SIDE_PX + CAPTION_HEIGHT_PX)
            _draw_defect_crops(canvas.image, (x, y), pixels, result, index, reference)
    title = result.verdict.replace("_", " ").upper()
    canvas.write_header(title, VERDICT_COLORS[result.verdict], _summarize_result(result), " ".join(result.notes))
    return canvas.image


class BoardCanvas:
    """An image with a header, the board resized to its width, and `footer_height` px below that."""

    def __init__(self, pixels: ImageArray, footer_height: int = 0):
        self.zoom = min(WIDTH_PX / pixels.shape[1], MAX_BOARD_HEIGHT_PX / pixels.shape[0], 2)
        board = Image.fromarray(resize_image(pixels, self.zoom))
        self.board_size = board.size
        self.origin = ((WIDTH_PX - board.width) // 2, HEADER_HEIGHT_PX)
        self.board_bottom = HEADER_HEIGHT_PX + board.height
        self.image = Image.new("RGB", (WIDTH_PX, self.board_bottom + GAP_PX + footer_height), BACKGROUND_COLOR)
        self.image.paste(board, self.origin)
        self.pen = ImageDraw.Draw(self.image)

    def draw_reference_edges(self, reference: Reference, registration: Registration) -> None:
        """Draw the edges of `reference` where `registration` puts them."""
        warped, is_covered = warp_to_image(reference.pixels(), registration, self.board_size, image_scale=self.zoom)
        threshold = 200 if reference.modality is Modality.SCAN else 60
        edges = cv2.Canny(cv2.GaussianBlur(warped, (3, 3), 0), threshold / 2, threshold) & is_covered
        self.image.paste(ImageColor.getrgb(DEFECT_COLOR), self.origin, Image.fromarray(edges))

    def mark_regions(self, regions: tuple[tuple[str, Box], ...]) -> None:
        """Outline the uninspected `regions`. Only the largest of each cause gets a label, or labels would hide it."""
        labeled_causes = set()
        for cause, box in sorted(regions, key=lambda region: -np.prod(np.subtract(region[1][2:], region[1][:2]))):
            label = "" if cause in labeled_causes else f"not inspected: {cause}"
            self.mark_box(box, label, UNINSPECTED_COLOR, is_label_inside=True)
            labeled_causes.add(cause)

    def mark_box(self, box: Box, label: str, color: str, is_label_inside: bool = False, margin: int = 4) -> None:
        """Draw a frame `margin` px outside `box`, which is in the file frame."""
        corners = np.reshape(box, (2, 2)) * self.zoom + self.origin
        x1, y1 = (corners[0] - margin).tolist()
        x2, y2 = np.maximum(corners[1] + margin, (x1, y1)).tolist()
        self.pen.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="black", width=5)
        self.pen.rectangle((x1, y1, x2, y2), outline=color, width=3)
        if not label:
            return
        width = self.pen.textlength(label, load_font(22)) + 12
        height = 27
        x = min(max(x1, 0), WIDTH_PX - width)
        y = y1 if is_label_inside else y1 - height if y1 - height >= HEADER_HEIGHT_PX else y2
        self.pen.rectangle((x, y, x + width, y + height), color, "black")
        self.pen.text((x + width / 2, y + height / 2), label, "black", load_font(22), "mm")

    def write_header(self, title: str, color: str, summary: str, notes: str) -> None:
        self.pen.rectangle((0, 0, WIDTH_PX, HEADER_HEIGHT_PX - 5), BACKGROUND_COLOR)
        self.pen.text((GAP_PX, HEADER_HEIGHT_PX / 2), title, color, load_font(36), "lm")
        x = 2 * GAP_PX + max(self.pen.textlength(title, load_font(36)), 150)
        self.pen.text((x, 20), summary, TEXT_COLOR, load_font(20), "lm")
        line_length = int((WIDTH_PX - x) / 7.6)
        lines = textwrap.wrap(notes, line_length, max_lines=2, placeholder=" ...")
        self.pen.multiline_text((x, 36), "\n".join(lines), SECONDARY_TEXT_COLOR, load_font(16))


def _get_defect_color(attributes: DefectAttributes) -> str:
    return DEFECT_COLOR if attributes.severity in FAILING_SEVERITIES else REVIEW_COLOR


def _summarize_result(result: Inspection) -> str:
    if result.reason:
        return result.reason
    count = len(result.defects)
    summary = f"{count} defect{'' if count == 1 else 's'}"
    if count > MAX_CROP_COUNT:
        summary += f", the first {MAX_CROP_COUNT} enlarged"
    return f"{summary}; {result.coverage_summary}" if result.coverage_summary else summary


def _draw_defect_crops(
    canvas: Image.Image,
    position: tuple[int, int],
    pixels: ImageArray,
    result: Inspection,
    index: int,
    reference: Reference | None,
) -> None:
    x, y = position
    class_name = str(result.defects.class_names[index])
    box = result.defects.boxes[index].tolist()
    attributes = result.details[index]
    color = _get_defect_color(attributes)
    to_crop = compute_crop_transform(box, CROP_SIDE_PX)
    crop = draw_enlarged_crop(pixels, box, color, CROP_SIDE_PX)
    if attributes.measurement_segment:
        ends = transform_points(np.reshape(attributes.measurement_segment, (2, 2)), to_crop).ravel().tolist()
        ImageDraw.Draw(crop).line(ends, "black", 4)
        ImageDraw.Draw(crop).line(ends, UNINSPECTED_COLOR, 2)
    canvas.paste(crop, position)
    pen = ImageDraw.Draw(canvas)
    if reference and attributes.copy is not None:
        to_image = np.linalg.inv(result.copies[attributes.copy].to_reference)
        canvas.paste(warp_crop(reference.pixels(), to_crop @ to_image, CROP_SIDE_PX), (x + CROP_SIDE_PX + 2, y))
        pen.text((x + 2 * CROP_SIDE_PX, y + CROP_SIDE_PX + 6), "reference", SECONDARY_TEXT_COLOR, load_font(14), "ra")
    pen.text((x, y + CROP_SIDE_PX + 3), f"{index + 1}  {class_name.replace('_', ' ')}"[:22], color, load_font(18))
    caption = "differs from the reference" if class_name == OTHER else attributes.summary
    pen.text((x, y + CROP_SIDE_PX + 25), caption, SECONDARY_TEXT_COLOR, load_font(15))
    if attributes.nets:
        pen.text((x, y + CROP_SIDE_PX + 44), ", ".join(attributes.nets)[:46], TEXT_COLOR, load_font(15))
