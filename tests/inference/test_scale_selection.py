import numpy as np
import pytest

from pcbscope.core.errors import NotInspectableError
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.inference.scale_selection import select_working_scale

METADATA = ModelMetadata(
    name="photo",
    variant="fast",
    classes=("open",),
    kind="photo",
    uses_reference=False,
    scale=0.5,
    dpi=325,
    feature_widths=(5.3, 31.5),
    usual_board=(8, 1265),
    strides=(8,),
    alignment=16,
)


def create_stripes(side, width):
    row = np.where(np.arange(side) // width % 2, 120, 60).astype(np.uint8)
    pixels = np.tile(row, (side, 1))
    pixels[np.arange(side) * 12 // side % 3 > 0] = 60  # buses cover only part of a board
    return BoardImage(pixels)


@pytest.mark.parametrize("dpi", [None, 2400])
@pytest.mark.parametrize(("side", "width"), [(226, 40), (780, 16), (780, 90)])
def test_select_working_scale_does_not_shrink_a_small_photo(side, width, dpi):
    assert select_working_scale(create_stripes(side, width), METADATA, dpi) == 1


def test_select_working_scale_keeps_the_model_scale_for_a_board_like_the_training_boards():
    assert select_working_scale(create_stripes(2400, 16), METADATA, None) == 0.5


def test_select_working_scale_keeps_the_scale_of_a_model_that_was_trained_on_small_photos():
    metadata = METADATA.model_copy(update={"usual_board": (8, 320)})
    assert select_working_scale(create_stripes(640, 16), metadata, None) == 0.5


def test_select_working_scale_follows_dpi_for_a_large_photo():
    assert select_working_scale(create_stripes(3200, 32), METADATA, 1300) == 0.25


def test_select_working_scale_keeps_fine_traces_of_a_large_photo_resolved():
    assert 6 * select_working_scale(create_stripes(2400, 6), METADATA, None) >= 5.3


def test_select_working_scale_refuses_traces_of_three_pixels():
    with pytest.raises(NotInspectableError, match="too few pixels"):
        select_working_scale(create_stripes(600, 3), METADATA, None)


def test_select_working_scale_ignores_a_fine_texture_around_the_board():
    photo = create_stripes(2400, 5).pixels().copy()
    photo[400:2000, 400:2000] = create_stripes(1600, 16).pixels()
    assert select_working_scale(BoardImage(photo), METADATA, None) == 0.5
