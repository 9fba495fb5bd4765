"""Reviewed boards as a zipped data set that `pcbscope train` reads."""

import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO, RawIOBase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pcbscope.core.boxes import compute_iou
from pcbscope.core.detections import OTHER, RULE_CLASSES, Detections
from pcbscope.core.types import ImageArray
from pcbscope.datasets.dataset import REVIEWED_DATASET_NAME, Dataset, LabelEntry, Sample, declare_all_classes
from pcbscope.datasets.formats.coco import format_coco_file
from pcbscope.datasets.splitting import select_validation_boards
from pcbscope.imaging.io import FORMATS
from pcbscope.station.errors import NotFoundError
from pcbscope.station.service import Station
from pcbscope.station.store.records import Filter, Record, Summary

_UNTRAINABLE_CLASSES = (OTHER, *RULE_CLASSES)  # real faults, but no classes for a network to learn
_MIN_AGREEMENT_IOU = 0.5
_CHUNK_BYTES = 2**20


class Exclusion(NamedTuple):
    """Reviewed inspections that are left out of a training set."""

    summaries: list[Summary]
    reason: str


class TrainingSet:
    """The inspections that match `filters` and are reviewed to their last call, each image once."""

    def __init__(self, station: Station, filters: Filter):
        self._station = station
        records = station.inspections.iterate_records(filters, with_history_only=True)
        reviewed = (record for record in records if record.review.active_decisions and not record.review.is_undecided)
        self.records, self.exclusions = _select_records(reviewed)

    def stream_zip(self) -> Iterator[bytes]:
        """Return the zip's chunks, which are made as they are sent. Raises at once if there is nothing to export."""
        if not self.records:
            causes = "; ".join(map(_format_exclusion, self.exclusions[:3])) or "no board is reviewed to its last call"
            raise NotFoundError(f"there is nothing to export: {causes}")
        return self._generate_chunks()

    def _generate_chunks(self) -> Iterator[bytes]:
        buffer = _StreamBuffer()
        entries = [self._create_entry(record) for record in self.records]
        written_references = set()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("README.md", self._format_readme())
            for name, text in self._format_label_files(entries).items():
                archive.writestr(name, text)
            for record, entry in zip(self.records, entries, strict=True):
                if (path := _get_reference_path(record)) and path not in written_references:
                    written_references.add(path)
                    pixels = self._station.previews.get_pixels(record, "reference")
                    archive.writestr(path.as_posix(), _encode_png(pixels))
                with archive.open(Path(entry.sample.name).as_posix(), "w", force_zip64=True) as member:
                    for chunk in self._read_image(record):
                        member.write(chunk)
                        yield buffer.flush_bytes()
        yield buffer.flush_bytes()

    def _create_entry(self, record: Record) -> LabelEntry:
        summary = record.summary
        path = self._station.files.get_path(summary.image_sha256)
        suffix = _detect_suffix(path) if summary.page is None else ".png"
        rejected = ((call.class_name, call.box) for call in record.review.calls if call.state == "rejected")
        sample = Sample(
            Path("images", f"{summary.id}{suffix}"),
            _get_labels(record),
            f"{summary.product}/{summary.lot}/{summary.serial}" if summary.serial else summary.image_sha256,
            _get_reference_path(record),
            rejected=Detections.from_labels(rejected),
        )
        return LabelEntry("train", (record.review.result["width"], record.review.result["height"]), sample)

    def _format_label_files(self, entries: Sequence[LabelEntry]) -> dict[str, str]:
        resolutions = {record.settings.dpi for record in self.records}
        dpi = resolutions.pop() if len(resolutions) == 1 else None
        samples = [entry.sample for entry in entries]
        metadata = declare_all_classes(Dataset(REVIEWED_DATASET_NAME, [], [], dpi=dpi), samples)
        validation_boards = select_validation_boards(samples)
        train = [entry for entry in entries if entry.sample.board not in validation_boards]
        validation = [entry for entry in entries if entry.sample.board in validation_boards]
        return {
            "train.json": format_coco_file(train, metadata),
            "validation.json": format_coco_file(validation, metadata),
        }

    def _read_image(self, record: Record) -> Iterator[bytes]:
        if record.summary.page is not None:
            yield _encode_png(self._station.previews.get_pixels(record, "board"))
            return
        with self._station.files.get_path(record.summary.image_sha256).open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def _format_readme(self) -> str:
        lines = ["# Reviewed boards", "", f"Images: {len(self.records)}. Each is named by its inspection's id."]
        if self.exclusions:
            lines += ["", "## Left out", "", *(f"- {_format_exclusion(exclusion)}" for exclusion in self.exclusions)]
        return "\n".join(lines) + "\n"


def _select_records(records: Iterable[Record]) -> tuple[list[Record], list[Exclusion]]:
    """Select the latest review of each image, unless its labels cannot be trusted or add nothing."""
    reviews_by_image = defaultdict(list)
    for record in records:
        reviews_by_image[record.summary.image_sha256, record.summary.page].append(record)
    selected = []
    exclusions = []
    ids_by_boxes: dict[bytes, int] = {}
    for reviews in reviews_by_image.values():
        record = reviews[-1]
        labels = _get_labels(record)
        size = (record.review.result["width"], record.review.result["height"])
        relative_boxes = np.sort(labels.boxes / np.tile(size, 2), axis=0).round(3).tobytes()
        if not all(_is_same_labeling(labels, _get_labels(other)) for other in reviews[:-1]):
            reason = "conflicting reviews of one image; correct or void the wrong one"
        elif np.isin(labels.class_names, _UNTRAINABLE_CLASSES).any():
            reason = "a real defect has no class that a model can learn, and would be taken for good copper"
        elif len(labels) and relative_boxes in ids_by_boxes:
            reason = f"the same defects at the same positions as inspection {ids_by_boxes[relative_boxes]}"
        else:
            ids_by_boxes[relative_boxes] = record.summary.id
            selected.append(record)
            continue
        exclusions.append(Exclusion([review.summary for review in reviews], reason))
    return selected, exclusions


def _get_labels(record: Record) -> Detections:
    """The calls that are not rejected. Of several with the same box, the most severe one stands."""
    class_names: dict[tuple[float, ...], str] = {}
    for call in record.review.calls:
        if call.state != "rejected":
            class_names.setdefault(call.box, call.class_name)
    return Detections.from_labels((class_name, box) for box, class_name in class_names.items())


def _is_same_labeling(first: Detections, second: Detections) -> bool:
    is_same_class = first.class_names[:, None] == second.class_names
    matches = is_same_class & (compute_iou(first.boxes, second.boxes) >= _MIN_AGREEMENT_IOU)
    return bool(matches.any(axis=0).all() and matches.any(axis=1).all())


def _format_exclusion(exclusion: Exclusion) -> str:
    return f"inspection {', '.join(str(summary.id) for summary in exclusion.summaries)}: {exclusion.reason}"


def _get_reference_path(record: Record) -> Path | None:
    if not (artwork := record.settings.reference):
        return None
    hashes = [file.sha256[:16] for file in (artwork.file, artwork.drill) if file]
    return Path("references", f"{'-'.join(hashes)}-{artwork.side}.png")


def _detect_suffix(path: Path) -> str:
    with Image.open(path, formats=FORMATS) as image:
        return ".jpg" if image.format in ("JPEG", "MPO") else f".{image.format}".lower()


def _encode_png(pixels: ImageArray) -> bytes:
    Image.fromarray(pixels).save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


class _StreamBuffer(RawIOBase):
    """An unseekable file that holds what was written since the last `flush_bytes`."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, chunk: Any) -> int:
        self._chunks.append(bytes(chunk))
        return len(chunk)

    def flush_bytes(self) -> bytes:
        content = b"".join(self._chunks)
        self._chunks.clear()
        return content
