"""Draws a contact sheet: one row of enlarged labels for each class, in which a wrong label stands out."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pcbscope.datasets.dataset import Sample, sort_class_names
from pcbscope.imaging.drawing import (
    BACKGROUND_COLOR,
    DEFECT_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    draw_enlarged_crop,
    load_font,
)
from pcbscope.imaging.io import BoardImage

CONTACT_SHEET_FILE_NAME = "contact-sheet.result.jpg"  # named as a result, so that it is never read as a board
COLUMN_COUNT = 10
MAX_CLASSES = 200
_CROP_SIDE_PX = 150
_GAP_PX = 8
_TITLE_HEIGHT_PX = 34
_CAPTION_HEIGHT_PX = 20
_ROW_HEIGHT_PX = _TITLE_HEIGHT_PX + _CROP_SIDE_PX + _CAPTION_HEIGHT_PX
_MAX_TITLE_LENGTH = 80
_MAX_CAPTION_LENGTH = 22


def save_contact_sheet(samples: Sequence[Sample], output_directory: Path) -> Path:
    """Save the contact sheet of `samples` in `output_directory`, and return its path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / CONTACT_SHEET_FILE_NAME
    draw_contact_sheet(samples).save(path, quality=90)
    return path


def draw_contact_sheet(samples: Sequence[Sample]) -> Image.Image:
    """Draw up to `COLUMN_COUNT` labels of each class, taken at even intervals from `samples`."""
    labels_by_class = defaultdict(list)
    for sample in samples:
        for class_name, _, box in sample.ground_truth:
            labels_by_class[class_name].append((sample, box))
    class_names = sort_class_names(set(labels_by_class))[:MAX_CLASSES]
    size = (_GAP_PX + COLUMN_COUNT * (_CROP_SIDE_PX + _GAP_PX), max(len(class_names), 1) * _ROW_HEIGHT_PX + _GAP_PX)
    sheet = Image.new("RGB", size, BACKGROUND_COLOR)
    draw = ImageDraw.Draw(sheet)
    if not class_names:
        draw.text((_GAP_PX, _GAP_PX), "No labels", TEXT_COLOR, load_font(20))

    cells_by_sample = defaultdict(list)  # so that each image is decoded once
    for row, class_name in enumerate(class_names):
        labels = labels_by_class[class_name]
        top = row * _ROW_HEIGHT_PX
        title = f"{class_name[:_MAX_TITLE_LENGTH]} ({len(labels)})"
        draw.text((_GAP_PX, top + _GAP_PX), title, TEXT_COLOR, load_font(20))
        indices = np.linspace(0, len(labels) - 1, min(len(labels), COLUMN_COUNT)).round().astype(int)
        for column, index in enumerate(indices):
            sample, box = labels[index]
            cells_by_sample[sample].append((box, _GAP_PX + column * (_CROP_SIDE_PX + _GAP_PX), top + _TITLE_HEIGHT_PX))
    for sample, cells in cells_by_sample.items():
        pixels = BoardImage(sample.image).pixels()
        caption = Path(sample.name).name[-_MAX_CAPTION_LENGTH:]
        for box, x, y in cells:
            sheet.paste(draw_enlarged_crop(pixels, box, DEFECT_COLOR, _CROP_SIDE_PX), (x, y))
            draw.text((x, y + _CROP_SIDE_PX + 2), caption, SECONDARY_TEXT_COLOR, load_font(12))
    return sheet
