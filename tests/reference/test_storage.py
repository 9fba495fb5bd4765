import pickle
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pcbscope import Limits, PcbscopeError, Reference
from tests.cam.helpers import (
    DPI,
    PADS,
    create_excellon,
    create_gerber,
    create_rectangle,
    format_flashes,
    format_strokes,
    get_holes_mm,
    get_value,
    write_files,
)

VERSION_1_DIRECTORY = Path(__file__).parent / "version_1"  # written by pcbscope 0.3.0
PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def assert_equal_references(actual, expected):
    assert (actual.dpi, actual.limits, actual.modality) == (expected.dpi, expected.limits, expected.modality)
    np.testing.assert_array_equal(actual.pixels(), expected.pixels())
    np.testing.assert_array_equal(actual.ignored, expected.ignored)
    for field in fields(expected.artwork) if expected.artwork else ():
        np.testing.assert_equal(getattr(actual.artwork, field.name), getattr(expected.artwork, field.name))


def test_save_and_pickle_keep_every_layer(tmp_path):
    files = {
        "b.gbl": create_gerber("%TO.N,GND*%", format_flashes(*PADS)),
        "b.gbs": create_gerber(format_flashes(*PADS[:3])),
        "b.gbo": create_gerber(format_strokes((1, 1), (9, 2))),
        "b.gko": create_gerber(format_strokes(*create_rectangle(0, 0, 40, 30))),
        "b.drl": create_excellon(PADS).replace("M30", "X3.Y20.G85X6.\nT2\nX3.Y25.G85X6.\nM30"),
    }
    options = {"ignore": [(1, 2, 30, 40)], "limits": Limits(width_reduction=30), "dpi": DPI}
    expected = Reference(write_files(tmp_path / "fab", files), side="bottom", **options)
    assert all(getattr(expected.artwork, field.name) for field in fields(expected.artwork)[5:])
    expected.save(tmp_path / "b.ref")
    assert_equal_references(Reference(tmp_path / "b.ref"), expected)
    assert_equal_references(pickle.loads(pickle.dumps(expected)), expected)


def test_save_keeps_the_colors_of_a_photo(tmp_path):
    Reference(PHOTO, dpi=600).save(tmp_path / "b.ref")
    assert_equal_references(Reference(tmp_path / "b.ref"), Reference(PHOTO, dpi=600))


@pytest.mark.parametrize("name", ["gerber.ref", "photo.ref"])
def test_reference_opens_a_version_1_file_whole(tmp_path, name):
    reference = Reference(VERSION_1_DIRECTORY / name)
    with zipfile.ZipFile(VERSION_1_DIRECTORY / name) as archive:
        np.testing.assert_array_equal(reference.pixels(), Image.open(archive.open("image.png")))
    assert (reference.dpi, reference.limits.width_reduction, reference.limits.spacing_reduction) == (DPI, 30, 25)
    assert reference.ignored[2:12, 1:11].all()
    assert np.count_nonzero(reference.ignored) == 100
    reference.save(tmp_path / "b.ref")
    assert_equal_references(Reference(tmp_path / "b.ref"), reference)


def test_reference_restores_the_holes_and_pads_of_a_version_1_file():
    artwork = Reference(VERSION_1_DIRECTORY / "gerber.ref").artwork
    assert get_holes_mm(artwork) == pytest.approx(np.array([(*pad, *pad, 0.8) for pad in [*PADS, (20, 7)]]), abs=0.002)
    assert [hole.is_plated for hole in artwork.holes] == [True] * len(PADS) + [False]
    assert artwork.copper.sum() / 255 / 100 == pytest.approx(len(PADS) * np.pi, rel=0.01)
    assert (get_value(artwork, artwork.copper, *PADS[0]), artwork.seen_from, artwork.board) == (255, "its side", None)


def test_save_replaces_no_other_kind_of_file(tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(PcbscopeError, match="not a prepared reference"):
        Reference(PHOTO).save(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "keep"


def test_reference_names_a_damaged_or_newer_file(tmp_path):
    path = tmp_path / "b.ref"
    Reference(PHOTO).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(PcbscopeError, match=r"b\.ref: the prepared file is damaged"):
        Reference(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("pcbscope-reference.json", '{"format_version": 3}')
    with pytest.raises(PcbscopeError, match="newer pcbscope"):
        Reference(path)
