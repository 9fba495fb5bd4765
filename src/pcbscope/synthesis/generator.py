"""Generates a whole labelled board: its layout, its defects and its image."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pcbscope.core.detections import CLASSES
from pcbscope.core.types import Modality
from pcbscope.datasets.dataset import Sample
from pcbscope.synthesis.defects import inject_defects
from pcbscope.synthesis.layout import draw_layout
from pcbscope.synthesis.rendering import MASK_COLORS, Finish, render_photo, render_scan
from pcbscope.synthesis.sampling import sample_flag

# A unit is one px at the working resolution. Photos are inspected at half size.
UNIT_PX = {Modality.SCAN: 1.0, Modality.PHOTO: 2.0}
_PITCH_RANGES_UNITS = {Modality.SCAN: (17, 75), Modality.PHOTO: (13, 44)}


def generate_board(
    seed: int,
    kind: Modality = Modality.PHOTO,
    size: tuple[int, int] = (1280, 960),
    defects: int | Sequence[str] = 7,
    *,
    colour: str | None = None,
    pitch: float | None = None,
    defect_size: float = 1,
    with_reference: bool = False,
    whole: bool = False,
) -> Sample:
    """Generate a board of `size` (width, height) in px with exact labels. The same arguments give the same board.

    `defects` is a count or a list of classes; one for which the layout has no space is omitted.
    `colour` is a key of `MASK_COLORS`, `pitch` is the px between adjacent traces, and `defect_size` scales the defects.
    The reference is a separate capture of the clean layout. Without one, a count adds only defects that show in the
    image alone. A `whole` board keeps its edges clear of copper.
    """
    rng = np.random.default_rng(seed)
    unit_px = UNIT_PX[kind]
    pitch = pitch or unit_px * float(np.exp(rng.uniform(*np.log(_PITCH_RANGES_UNITS[kind]))))
    clean = draw_layout(*size, pitch, rng, whole=whole)
    if kind == Modality.PHOTO:
        finish = Finish.random(colour or str(rng.choice(list(MASK_COLORS))), rng)
        render = partial(render_photo, finish=finish, unit_px=unit_px, rng=rng)
        # An undrilled pad without a mark looks like any solid pad, or like one that solder has filled.
        has_center_marks = sample_flag(0.5, rng) or finish.is_soldered or not with_reference
    else:
        render = partial(render_scan, rng=rng)
        has_center_marks = False
    if isinstance(defects, int):
        class_names = [name for name in CLASSES if name != "missing_hole" or has_center_marks or with_reference]
        defects = np.resize(rng.permutation(class_names), defects).tolist()
    defective, ground_truth = inject_defects(
        clean, defects, unit_px, defect_size, rng, has_center_marks=has_center_marks
    )
    return Sample(render(defective), ground_truth, f"generated-{seed}", render(clean) if with_reference else None)
