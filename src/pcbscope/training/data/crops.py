"""Renders a crop and its labels from a placement."""

from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.boxes import clip_boxes, compute_areas, transform_boxes
from pcbscope.core.detections import OPPOSITES, Detections
from pcbscope.core.types import Array, Boxes, ChannelImage, Modality, Polarity
from pcbscope.imaging.channels import stack_channels
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.training.config import Settings
from pcbscope.training.data.augmentation import augment_crop
from pcbscope.training.data.sampler import CropPlacement
from pcbscope.training.losses.detection import IGNORED

MIN_VISIBLE_FRACTION = 0.8  # a label with less of its box in the crop is ignored
SELF_REFERENCE_PROBABILITY = 0.06  # teaches that a feature which the reference also has is no defect
MISREGISTRATION_SIGMAS_PX = (0.5, 1.3)
INVERSION_PROBABILITY = 0.2  # of a scan, for a model that judges polarity


class Crop(NamedTuple):
    """One network input and its labels."""

    image: ChannelImage  # (size, size, input channels)
    classes: Array  # (labels,): class indices, or `IGNORED`
    boxes: Boxes  # in px of the crop
    polarity: Polarity


def render_crop(
    placement: CropPlacement, crop_size: int, metadata: ModelMetadata, settings: Settings, rng: np.random.Generator
) -> Crop:
    """Warp and augment the crop of `crop_size` px at `placement`, as input for the model `metadata`."""
    sample, to_crop = placement
    ground_truth = sample.ground_truth
    image = _warp_image(sample.image, to_crop, crop_size)
    reference = None
    if metadata.uses_reference:
        reference_image = sample.image if sample.reference is None else sample.reference
        if rng.random() < SELF_REFERENCE_PROBABILITY:
            reference_image = sample.image
            ground_truth = Detections.empty()
        misregistered = to_crop.copy()
        misregistered[:, 2] += rng.normal(0, MISREGISTRATION_SIGMAS_PX[rng.integers(2)], 2)
        reference = _warp_image(reference_image, misregistered, crop_size)

    whole_boxes = transform_boxes(ground_truth.boxes, to_crop, settings.box_margin)
    boxes = clip_boxes(whole_boxes, crop_size, crop_size)
    visible_fractions = compute_areas(boxes) / compute_areas(whole_boxes)
    is_visible = visible_fractions > 0
    class_names = ground_truth.class_names[is_visible].tolist()

    # An inverted scan is a new layout, on which each defect is of the opposite class.
    polarity = Polarity.NORMAL if metadata.kind == Modality.SCAN else sample.polarity
    can_invert = metadata.kind == Modality.SCAN and metadata.judges_polarity and OPPOSITES.keys() >= set(class_names)
    if can_invert and rng.random() < INVERSION_PROBABILITY:
        polarity = Polarity.INVERTED
        image = ~image
        reference = None if reference is None else ~reference
        class_names = [OPPOSITES[name] for name in class_names]
    class_indices = [metadata.classes.index(name) for name in class_names]
    classes = np.where(visible_fractions[is_visible] >= MIN_VISIBLE_FRACTION, class_indices, IGNORED)
    boxes = boxes[is_visible]
    if len(sample.ignored_boxes):
        ignored_boxes = clip_boxes(transform_boxes(sample.ignored_boxes, to_crop), crop_size, crop_size)
        boxes = np.vstack([boxes, ignored_boxes[compute_areas(ignored_boxes) > 0]])
        classes = np.pad(classes, (0, len(boxes) - len(classes)), constant_values=IGNORED)

    channel_count = image.shape[2]
    augmented = augment_crop(image, reference, "rendered" if sample.is_rendered else settings.augmentation, rng)
    if channel_count != metadata.image_channels:
        reference = None if reference is None else augmented[..., channel_count:]
        augmented = stack_channels(augmented[..., :channel_count], reference, metadata.image_channels)
    return Crop(augmented, classes, boxes, polarity)


def _warp_image(image: ChannelImage, to_crop: Array, crop_size: int) -> ChannelImage:
    # Boxes count from pixel corners, and OpenCV from pixel centers.
    matrix = to_crop.copy()
    matrix[:, 2] += to_crop[:, :2].sum(axis=1) / 2 - 0.5
    return np.atleast_3d(cv2.warpAffine(image, matrix, (crop_size, crop_size), borderMode=cv2.BORDER_REPLICATE))
