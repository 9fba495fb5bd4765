import json

import numpy as np
import onnx
import pytest

from pcbscope import PcbscopeError
from pcbscope.core.boxes import compute_iou
from pcbscope.core.tiling import generate_tiles
from pcbscope.inference.backends import OnnxRuntimeBackend
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, Detector, list_shipped_models
from pcbscope.inference.metadata import FORMAT_VERSION


@pytest.fixture(scope="module")
def detector():
    return Detector.load("scan")


@pytest.fixture(scope="module")
def copper(detector, scan):
    return detector.metadata.extract_input(scan.image)


def test_generate_tiles_gives_every_pixel_to_one_tile_that_shows_it():
    rng = np.random.default_rng(0)
    for height, width in rng.integers(1, 2500, (40, 2)).tolist():
        owner_counts = np.zeros((height, width), np.uint8)
        sizes = set()
        for rows, columns in generate_tiles(height, width, 16, int(rng.integers(24, 60)) * 16):
            owner_counts[rows.owned.start : rows.owned.stop, columns.owned.start : columns.owned.stop] += 1
            sizes.add(tuple(span.shown.stop - span.shown.start for span in (rows, columns)))
            for shown, owned in (rows, columns):
                assert 0 <= shown.start <= owned.start < owned.stop <= shown.stop
                assert shown.start % 16 == 0
        assert (owner_counts == 1).all()
        assert len(sizes) == 1


@pytest.mark.parametrize("tile_size", [320, 400, 512])
def test_detect_does_not_depend_on_the_tile_size(detector, copper, scan, tile_size, monkeypatch):
    expected = detector.detect(copper).detections.filter_by_score(0.1)
    monkeypatch.setattr("pcbscope.inference.detector.MAX_TILE_SIZE_PX", tile_size)
    tiled = detector.detect(copper).detections.filter_by_score(0.1)
    assert len(expected) >= len(scan.ground_truth)
    assert tiled.class_names.tolist() == expected.class_names.tolist()
    np.testing.assert_allclose(tiled.boxes, expected.boxes, atol=0.05)


def test_detect_agrees_between_the_backends(detector, copper):
    backend = OnnxRuntimeBackend((SHIPPED_MODELS_DIRECTORY / "scan.onnx").read_bytes())
    assert json.loads(backend.description) == json.loads(detector.backend.description)
    expected = detector.detect(copper).detections.filter_by_score(0.5)
    actual = Detector(detector.metadata, backend).detect(copper).detections.filter_by_score(0.4)
    is_same_class = expected.class_names[:, None] == actual.class_names
    assert len(expected) > 3
    assert ((compute_iou(expected.boxes, actual.boxes) > 0.8) & is_same_class).any(axis=1).all()


def test_detect_gives_the_same_result_after_a_size_has_recurred(detector, copper):
    first, *later = (list(detector.detect(copper[:200, :300]).detections) for _ in range(25))
    assert first
    assert all(detections == first for detections in later)


@pytest.mark.parametrize("name", ["photo", "photo-reference"])
def test_detect_takes_gray_pixels_as_rgb(photo, name):
    detector = Detector.load(name)
    gray_images = [np.ascontiguousarray(pixels[::2, ::2, 1]) for pixels in (photo.image, photo.reference)]
    expected = detector.detect(*(np.dstack([gray] * 3) for gray in gray_images)).detections
    assert len(expected)
    assert list(detector.detect(*gray_images).detections) == list(expected)


def test_shipped_models_are_small_int8_files_without_source_paths():
    assert list_shipped_models() == ["photo", "photo-reference", "scan", "scan-reference", "yolov8n-ca", "yolov8n-dee"]
    assert sum(path.stat().st_size for path in SHIPPED_MODELS_DIRECTORY.glob("[ps]*")) < 10_000_000
    assert sum(path.stat().st_size for path in SHIPPED_MODELS_DIRECTORY.glob("yolov8*")) < 8_000_000
    for name in list_shipped_models():
        content = (SHIPPED_MODELS_DIRECTORY / f"{name}.onnx").read_bytes()
        assert b".py" not in content.replace(b"pkg.torch", b"")
        assert onnx.TensorProto.INT8 in {
            tensor.data_type for tensor in onnx.load_from_string(content).graph.initializer
        }
        assert Detector.load(name).metadata.name == name


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({}, "not a pcbscope model"),
        ({"pcbscope": "[1]"}, "damaged"),
        ({"pcbscope": json.dumps({"format_version": FORMAT_VERSION + 1})}, "newer"),
    ],
)
def test_load_names_a_file_with_invalid_metadata(tmp_path, properties, message):
    model = onnx.load(SHIPPED_MODELS_DIRECTORY / "scan.onnx")
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(PcbscopeError, match=f"other.onnx.*{message}"):
        Detector.load(tmp_path / "other.onnx")


def test_load_names_a_missing_or_corrupt_file(tmp_path):
    (tmp_path / "corrupt.onnx").write_bytes(b"not a model")
    with pytest.raises(PcbscopeError, match=r"corrupt\.onnx: cannot be read"):
        Detector.load(tmp_path / "corrupt.onnx")
    with pytest.raises(PcbscopeError, match=r"scna: no such.*scan"):
        Detector.load("scna")
