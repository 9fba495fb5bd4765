"""The files of `pcbscope demo`: a fabrication set, and a rendered photo of a defective board made from it."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from pcbscope.core.types import MM_PER_INCH, Array, Hole, ImageArray
from pcbscope.reference.reference import Reference
from pcbscope.synthesis.demo_design import DEFECTS, DemoDefect, create_fabrication_files
from pcbscope.synthesis.tiles.appearance import Process, create_color, sample_appearance
from pcbscope.synthesis.tiles.layers import Circle, TileLayers, apply_tolerances
from pcbscope.synthesis.tiles.renderer import Scene, TileRenderer, capture_image

PIXELS_PER_MM = 30
CANVAS_SIDE_PX = 1720  # the renderer draws squares
PHOTO_HEIGHT_PX = 1240
ROTATION_DEGREES = 3
NOISE_LEVELS = 1.5
JPEG_QUALITY = 92


def save_demo_files(directory: Path) -> tuple[Path, Path]:
    """Write the photo and the zip of fabrication files into `directory`, and return their paths."""
    photo = BytesIO()
    Image.fromarray(render_demo_photo(DEFECTS)).save(photo, "JPEG", quality=JPEG_QUALITY)
    return _save_file(photo.getvalue(), directory / "board.jpg"), _save_file(_create_zip(()), directory / "gerbers.zip")


def render_demo_photo(defects: Sequence[DemoDefect], seed: int = 0) -> ImageArray:
    """Return an RGB photo of the demo board with `defects`. `seed` varies its tolerances, texture and lighting."""
    rng = np.random.default_rng(seed)
    tile = apply_tolerances(_load_layers(defects), roughness=0.1, rng=rng)
    appearance = replace(
        sample_appearance(Process.MASKED, rng),
        substrate=create_color((14, 84, 44)),
        copper=create_color((38, 134, 66)),
        pad=create_color((214, 178, 104)),
        laminate=create_color((40, 62, 36)),
        ink=create_color(236),
        edge_tint=create_color(0),
        relief=12,
        texture=0.2,
        is_soldered=False,
    )
    shadow = cv2.blur(np.roll(tile.board, (8, 8), axis=(0, 1)), (25, 25))
    background = create_color((214, 212, 206)) * (1 - 0.4 * shadow)
    scene = replace(
        Scene.from_random(tile, appearance, rng), background=background, hole_gain=0.6, hole_wall_offset=np.zeros(2)
    )
    pixels = capture_image(TileRenderer(appearance, scene, 1, rng).render_board(tile), scene, NOISE_LEVELS, rng)
    top = (CANVAS_SIDE_PX - PHOTO_HEIGHT_PX) // 2
    return pixels[top : top + PHOTO_HEIGHT_PX]


def _load_layers(defects: Sequence[DemoDefect]) -> TileLayers:
    """Return the board with `defects`, rotated, at the center of the canvas."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "board.zip")
        path.write_bytes(_create_zip(defects))
        reference = Reference(path, side="top", dpi=PIXELS_PER_MM * MM_PER_INCH)
    artwork = reference.artwork
    assert artwork is not None
    center = (reference.width / 2, reference.height / 2)
    matrix = cv2.getRotationMatrix2D(center, ROTATION_DEGREES, 1)
    matrix[:, 2] += CANVAS_SIDE_PX / 2 - np.array(center)

    def warp_layer(layer: Array | None) -> Array:
        assert layer is not None
        return cv2.warpAffine(layer.astype(np.float32) / 255, matrix, (CANVAS_SIDE_PX, CANVAS_SIDE_PX))

    def warp_hole(hole: Hole) -> Circle:
        x, y = matrix @ (hole.x - 0.5, hole.y - 0.5, 1)
        return Circle(x, y, hole.diameter / 2)

    return TileLayers(
        copper=warp_layer(artwork.copper),
        openings=warp_layer(artwork.mask_openings),
        legend=warp_layer(artwork.legend),
        board=warp_layer(artwork.board),
        holes=tuple(map(warp_hole, artwork.holes)),
        pixels_per_mm=PIXELS_PER_MM,
    )


def _create_zip(defects: Sequence[DemoDefect]) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in create_fabrication_files(defects).items():
            archive.writestr(zipfile.ZipInfo(name), text)  # a fixed date makes the zip reproducible
    return content.getvalue()


def _save_file(content: bytes, path: Path) -> Path:
    """Reuse an identical file from an earlier demo, and never overwrite a different file of that name."""
    candidates = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    free_path = next(
        candidate for candidate in candidates if not candidate.exists() or candidate.read_bytes() == content
    )
    free_path.write_bytes(content)
    return free_path
