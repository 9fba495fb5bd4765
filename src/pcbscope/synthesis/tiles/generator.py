"""Combines layers, defects and rendering into a labelled tile."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pcbscope.core.detections import OPPOSITES, Detections
from pcbscope.core.types import Array, ImageArray
from pcbscope.synthesis.sampling import sample_flag, sample_key, sample_log_uniform, sample_texture
from pcbscope.synthesis.tiles.appearance import PROCESS_WEIGHTS, Appearance, Process, create_color, sample_appearance
from pcbscope.synthesis.tiles.copper_defects import (
    HRIPCB_PIXELS_PER_MM,
    CopperEditor,
    add_drill_defect,
    find_padded_holes,
)
from pcbscope.synthesis.tiles.labels import TileLabels
from pcbscope.synthesis.tiles.layers import (
    BoardLayers,
    TileLayers,
    add_holes_to_pours,
    apply_tolerances,
    draw_text,
    hatch_pours,
)
from pcbscope.synthesis.tiles.renderer import Scene, TileRenderer, capture_image
from pcbscope.synthesis.tiles.surface_defects import add_drill_burr, add_dust, add_surface_defect

TILE_SIDE_PX = 320
_PIXELS_PER_MM = {
    Process.MASKED: (11, 34),
    Process.INLINE: (20, 85),
    Process.BARE: (11, 36),
    Process.TINNED: (11, 36),
    Process.BACKLIT: (10, 32),
}
_ETCH_DEFECT_COUNT = 6
# Gray levels of contrast, and the px per unit of the smallest defect that shows. At 0.7, a defect is 2 px wide.
_MIN_UNIT_BY_CONTRAST = ((15, 30, 60), (1.3, 1.0, 0.7))
_MIN_MONOCHROME_CONTRAST = 20  # gray levels
_MAX_TEXTURE_WITH_SCRATCHES = 0.45  # on coarsely brushed copper, scratches are the normal surface
_ETCH_CLASS_WEIGHTS = dict.fromkeys(sorted(OPPOSITES), 1.0) | {"open": 1.4, "short": 1.4, "pin_hole": 0.5}


@dataclass(frozen=True, eq=False)
class RenderedTile:
    """A photo at a model's working resolution."""

    image: ImageArray  # (TILE_SIDE_PX, TILE_SIDE_PX, 3)
    ground_truth: Detections
    reference: ImageArray | None  # aligned with `image`, and matched to its illumination
    is_copper_dark: bool | None  # None if copper and substrate have about the same luminance


def generate_tile(
    board: BoardLayers, seed: int, *, with_reference: bool = False, process: Process | None = None
) -> RenderedTile:
    """Render a random part of `board` with random defects. The same arguments give the same tile.

    The reference is a capture of a second, good board, or the expected photo that inspection derives from Gerbers.
    Without one, only defects that show in the image alone are added. `process` is random by default.
    """
    rng = np.random.default_rng(seed)
    appearance = sample_appearance(process or sample_key(PROCESS_WEIGHTS, rng), rng)
    design = _sample_design(board, appearance.process, rng)
    scene = Scene.from_random(design, appearance, rng)
    labels = TileLabels(TILE_SIDE_PX)
    min_unit_px = _compute_min_unit(appearance, scene, design.pixels_per_mm, with_reference)

    tile = apply_tolerances(design, appearance.roughness, rng)
    if appearance.process is Process.MASKED and sample_flag(0.15, rng):  # a maker's order number
        tile = replace(tile, legend=np.maximum(tile.legend, draw_text(TILE_SIDE_PX, tile.pixels_per_mm, 1, rng)))
    tile = _add_drill_defects(tile, appearance, labels, with_reference, rng)
    editor = CopperEditor(tile, labels, min_unit_px, rng)
    _add_etch_defects(editor, _ETCH_DEFECT_COUNT - 2 * with_reference, with_reference, rng)
    if with_reference:
        # Changes to the design give defects whose edges are as clean as any other copper's.
        design_editor = CopperEditor(replace(tile, copper=design.copper), labels, min_unit_px, rng)
        _add_etch_defects(design_editor, 2, with_reference, rng, is_reference=True)
        design = replace(design, copper=design_editor.copper)
    tile = replace(tile, copper=editor.copper)

    surface = TileRenderer(appearance, scene, 1, rng).render_board(tile)
    surface += (editor.gain - 1) * (0.3 * appearance.contrast)
    if appearance.process is Process.INLINE and sample_flag(0.6, rng):
        add_drill_burr(surface, tile, appearance, labels, rng)
    for class_name in _sample_surface_classes(appearance, rng):
        add_surface_defect(surface, class_name, tile, appearance, labels, rng)
    add_dust(surface, appearance.process, rng)
    image = capture_image(surface, scene, _sample_noise_level(appearance, rng), rng)
    reference = _render_reference(design, image, appearance, scene, rng) if with_reference else None
    if appearance.luminance_contrast > _MIN_MONOCHROME_CONTRAST and sample_flag(0.06, rng):
        image = _remove_color(image)
        reference = None if reference is None else _remove_color(reference)
    return RenderedTile(image, labels.to_detections(), reference, appearance.is_copper_dark)


def _compute_min_unit(appearance: Appearance, scene: Scene, pixels_per_mm: float, with_reference: bool) -> float:
    """Return the px per unit of the smallest etching defect that is added."""
    visible_unit = float(np.interp(appearance.contrast, *_MIN_UNIT_BY_CONTRAST) * max(scene.blur_px, 1) ** 0.7)
    if with_reference or appearance.process is Process.INLINE:
        return visible_unit
    # Without a reference, anything smaller cannot be told from a glint, a via or a ragged edge.
    factor = 1.15 if appearance.process is Process.MASKED else 0.9
    return max(visible_unit, float(factor * (pixels_per_mm / HRIPCB_PIXELS_PER_MM) ** 0.4))


def _remove_color(image: ImageArray) -> ImageArray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _sample_design(board: BoardLayers, process: Process, rng: np.random.Generator) -> TileLayers:
    design = board.sample_tile(TILE_SIDE_PX, sample_log_uniform(*_PIXELS_PER_MM[process], rng), rng)
    if sample_flag(0.02, rng):
        design = hatch_pours(design, rng)
    elif sample_flag(0.45, rng):
        design = add_holes_to_pours(design, rng)
    if process is Process.MASKED:
        text = draw_text(TILE_SIDE_PX, design.pixels_per_mm, rng.poisson(1.5), rng)
        return replace(design, legend=np.maximum(design.legend, text) * sample_flag(0.9, rng))
    design = replace(design, legend=np.zeros_like(design.legend))
    if sample_flag(0.35, rng):  # not drilled yet
        mark_factor = rng.uniform(0.5, 1)
        marks = tuple(hole._replace(radius=hole.radius * mark_factor) for hole in design.holes)
        return replace(design, holes=(), marks=marks if sample_flag(0.7, rng) else ())
    return design


def _add_drill_defects(
    tile: TileLayers, appearance: Appearance, labels: TileLabels, with_reference: bool, rng: np.random.Generator
) -> TileLayers:
    is_masked = appearance.process is Process.MASKED
    padded_holes = find_padded_holes(tile, needs_opening=is_masked)
    probabilities = {
        "hole_breakout": 0.0 if appearance.is_soldered else 0.45,
        # Without a reference, only a mark in the color of the solder mask tells an undrilled pad from any other.
        "missing_hole": 0.55 if with_reference else 0.08 * is_masked,
    }
    for (class_name, probability), index in zip(
        probabilities.items(), rng.permutation(len(padded_holes)), strict=False
    ):
        if sample_flag(probability, rng):
            has_mark = not with_reference or appearance.is_soldered or (is_masked and sample_flag(0.4, rng))
            tile = add_drill_defect(tile, class_name, padded_holes[index], labels, rng, has_center_mark=has_mark)
    return tile


def _add_etch_defects(
    editor: CopperEditor, count: int, with_reference: bool, rng: np.random.Generator, *, is_reference: bool = False
) -> None:
    if sample_flag(0.4, rng):
        # Without a reference, a large bump or island could be part of the design.
        editor.add_gross_defect(
            adds_copper=sample_flag(0.5, rng), min_contact_count=0 if with_reference else 2, is_reference=is_reference
        )
    for _ in range(count):
        editor.add_defect(sample_key(_ETCH_CLASS_WEIGHTS, rng), is_reference=is_reference)


def _sample_surface_classes(appearance: Appearance, rng: np.random.Generator) -> list[str]:
    process = appearance.process
    if process is Process.INLINE:
        return ["scratch"] * rng.poisson(1.2) + ["foreign_material"] * rng.poisson(3)
    is_smooth = process is Process.MASKED or appearance.texture < _MAX_TEXTURE_WITH_SCRATCHES
    has_scratch = process is not Process.BACKLIT and is_smooth and sample_flag(0.15, rng)
    return ["scratch"] * has_scratch + ["foreign_material"] * sample_flag(0.3, rng)


def _sample_noise_level(appearance: Appearance, rng: np.random.Generator) -> float:
    return sample_log_uniform(0.5, min(1.5 + appearance.contrast / 12, 5), rng)


def _render_reference(
    design: TileLayers, image: ImageArray, appearance: Appearance, scene: Scene, rng: np.random.Generator
) -> ImageArray:
    """Render the good board as a second capture, or as the expected photo."""
    shape = design.copper.shape
    color_error = 0.02 + 0.1 * min(appearance.contrast / float(appearance.substrate.max()), 0.5)
    residual: Array = 1 + sample_texture(shape, rng.uniform(40, 200), rng) * (color_error * rng.random())
    scene = replace(scene, illumination=scene.illumination * residual * create_color(rng.uniform(0.98, 1.02, 3)))
    appearance = replace(appearance, pad=appearance.pad * rng.uniform(0.8, 1.2))
    if sample_flag(0.5, rng):
        scene = replace(
            scene,
            light_angle=scene.light_angle + rng.normal(0, 0.7),
            glare=scene.glare * rng.uniform(0.6, 1.2),
            hole_gain=scene.hole_gain * sample_log_uniform(0.6, 1.6, rng),
        )
        surface = TileRenderer(appearance, scene, 1, rng).render_board(
            apply_tolerances(design, appearance.roughness, rng)
        )
        add_dust(surface, appearance.process, rng)
        return capture_image(surface, scene, _sample_noise_level(appearance, rng), rng)

    if sample_flag(0.6, rng):  # the legend is not rendered
        design = replace(design, legend=np.zeros_like(design.legend))
    if sample_flag(0.05, rng):  # the fabrication set has no mask layer
        design = replace(design, openings=np.zeros_like(design.openings))
    # One color stands for every hole, and the laminate in mask openings may not be modelled.
    if sample_flag(0.5, rng):
        appearance = replace(appearance, laminate=appearance.substrate, via_gain=rng.uniform(0.1, 1.2))
        scene = replace(scene, hole_gain=scene.hole_gain * sample_log_uniform(0.5, 1.5, rng))
    expected = capture_image(TileRenderer(appearance, scene, 0, rng).render_board(design), scene, 0, rng)
    return cv2.blendLinear(expected, image, design.board, 1 - design.board)
