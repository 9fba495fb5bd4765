"""Loads a model file and runs it on an image of any size."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import cv2
import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.tiling import HALO_PX, MAX_TILE_SIZE_PX, Span, generate_tiles, is_owned_by_tile
from pcbscope.core.types import Array, ChannelImage, Modality
from pcbscope.imaging.channels import stack_channels
from pcbscope.inference.backends import Device, InferenceBackend, create_backend
from pcbscope.inference.metadata import FORMAT_VERSION, ModelMetadata
from pcbscope.inference.postprocessing import MIN_SCORE, VOTING_SCORE_FRACTION, decode_head, postprocess_detections

SHIPPED_MODELS_DIRECTORY = Path(__file__).parent.parent / "models"
# No halo covers the receptive field of a network with global context, so its halo only has to cover a defect.
_GLOBAL_CONTEXT_HALO_FRACTION = 1 / 8  # of the tile size


def list_shipped_models() -> list[str]:
    """Return the names of the models in the package, sorted."""
    return sorted(path.stem for path in SHIPPED_MODELS_DIRECTORY.glob("*.onnx"))


def get_default_model_name(modality: Modality, with_reference: bool) -> str:
    """Return the name of the shipped model for images of `modality`."""
    return f"{modality}-reference" if with_reference else str(modality)


def resolve_model_path(name: str | os.PathLike[str]) -> Path:
    """Return the file of `name`, which is a shipped model's name or a path."""
    path = SHIPPED_MODELS_DIRECTORY / f"{name}.onnx" if name in list_shipped_models() else Path(name)
    if not path.is_file():
        raise PcbscopeError(f"{name}: no such model file; the shipped models are {', '.join(list_shipped_models())}")
    return path


class DetectorOutput(NamedTuple):
    """The result of `Detector.detect`."""

    detections: Detections  # by descending score, in px of the input image
    inversion_log_odds: float | None  # of `Polarity.INVERTED`; None if the model has no such output


class _TileOutput(NamedTuple):
    rows: Span
    columns: Span
    maps: list[Array]  # class logits and box logits of each head in turn, (rows, columns, channels)


@dataclass(frozen=True)
class Detector:
    """A network and its metadata. Threads may share it."""

    metadata: ModelMetadata
    backend: InferenceBackend
    sha256: str | None = None  # of the model file

    @classmethod
    def load(cls, name: str | os.PathLike[str], device: Device = "cpu", threads: int | None = None) -> Self:
        """Load `name`, a shipped model's name or a path, to run on `device` with at most `threads` cores."""
        path = resolve_model_path(name)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise PcbscopeError(f"{path}: {error.strerror}") from error
        return cls.from_bytes(str(path), content, device, threads)

    @classmethod
    def from_bytes(cls, path: str, content: bytes, device: Device = "cpu", threads: int | None = None) -> Self:
        """Load the ONNX file `content`. `path` is used only in error messages."""
        try:
            backend = create_backend(content, device, threads)
        except PcbscopeError:
            raise
        except Exception as error:  # the backends' errors share no narrower class
            detail = f" on the GPU: {error}" if device == "cuda" else ""
            raise PcbscopeError(f"{path}: cannot be read as an ONNX model{detail}") from error
        try:
            stored = json.loads(backend.description)
            if stored["format_version"] > FORMAT_VERSION:
                raise PcbscopeError(
                    f"{path}: format version {stored['format_version']} needs a newer pcbscope; upgrade to use it"
                )
            return cls(ModelMetadata.model_validate(stored), backend, hashlib.sha256(content).hexdigest())
        except (KeyError, TypeError, ValueError) as error:
            raise PcbscopeError(f"{path}: not a pcbscope model; its metadata is missing or damaged") from error

    def resolve_modality(self, modality: Modality) -> Self:
        """Return the detector with the metadata that applies to images of `modality`."""
        return replace(self, metadata=self.metadata.resolve_modality(modality)) if self.metadata.scans else self

    def detect(
        self, image: ChannelImage, reference: ChannelImage | None = None, min_score: float = 0, inverted: bool = False
    ) -> DetectorOutput:
        """Detect defects in `image`, which is at the model's working resolution.

        `image` is a photo's RGB or gray pixels, a scan's copper channel, or the result of `metadata.extract_input`.
        `reference` is the same, registered to `image`; a model that takes none ignores it. A higher `min_score` saves
        time and changes no detection above it. `inverted` swaps copper and substrate in a scan.
        """
        metadata = self.metadata
        class_count = len(metadata.classes)
        min_cell_score = max(min_score * VOTING_SCORE_FRACTION, MIN_SCORE)
        all_boxes = [np.empty((0, 4), np.float32)]
        all_scores = [np.empty((0, class_count), np.float32)]
        inversion_log_odds = []
        for rows, columns, maps in self._run_tiles(image, reference if metadata.uses_reference else None, inverted):
            origin = np.array([columns.shown.start, rows.shown.start], np.float32)
            if metadata.judges_polarity:
                inversion_log_odds.append(float(maps[0][..., -1].mean()))
            for stride, class_logits, box_logits in zip(metadata.strides, maps[::2], maps[1::2], strict=True):
                boxes, scores, anchors = decode_head(class_logits, box_logits, stride, class_count, min_cell_score)
                if len(boxes):
                    anchors += origin
                    is_in_image = (anchors - stride / 2 < image.shape[1::-1]).all(axis=1)
                    keep = is_owned_by_tile(rows, columns, anchors) & is_in_image
                    all_boxes.append(boxes[keep] + np.tile(origin, 2))
                    all_scores.append(scores[keep])
        detections = postprocess_detections(np.vstack(all_boxes), np.vstack(all_scores), metadata.classes, min_score)
        return DetectorOutput(detections, fmean(inversion_log_odds) if inversion_log_odds else None)

    def _run_tiles(self, image: ChannelImage, reference: ChannelImage | None, inverted: bool) -> Iterator[_TileOutput]:
        tile_size = self.metadata.tile or MAX_TILE_SIZE_PX
        halo = int(tile_size * _GLOBAL_CONTEXT_HALO_FRACTION) if self.metadata.tile else HALO_PX
        tiles = generate_tiles(image.shape[0], image.shape[1], self.metadata.alignment, tile_size, halo)
        for tile_batch in batched(tiles, self.backend.batch_pixels // tile_size**2 or 1, strict=False):
            inputs = [self._crop_tile(image, reference, rows, columns) for rows, columns in tile_batch]
            batch = np.stack(inputs) if len(inputs) > 1 else inputs[0][None]
            outputs = self.backend.run(~batch if inverted else batch)
            for index, (rows, columns) in enumerate(tile_batch):
                yield _TileOutput(rows, columns, [maps[index] for maps in outputs])

    def _crop_tile(self, image: ChannelImage, reference: ChannelImage | None, rows: Span, columns: Span) -> Array:
        """Return the network's input for one tile, padded to a multiple of the alignment."""
        window = np.s_[rows.shown, columns.shown]
        reference_tile = None if reference is None else reference[window]
        tile = stack_channels(image[window], reference_tile, self.metadata.image_channels)
        bottom, right = (-length % self.metadata.alignment for length in tile.shape[:2])
        if not bottom and not right:
            return np.ascontiguousarray(tile)
        return np.atleast_3d(cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_REPLICATE))
