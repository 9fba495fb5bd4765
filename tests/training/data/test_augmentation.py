import numpy as np
import pytest

pytest.importorskip("torch")

from pcbscope.training.data.augmentation import augment_crop, augment_solder_mask


def create_crop(substrate, copper):
    crop = np.full((64, 64, 3), substrate, np.uint8)
    crop[:, 40:] = copper
    return crop


def measure_contrast(crop):
    return np.abs(crop[:, 44:, :3].mean(axis=(0, 1)) - crop[:, :36, :3].mean(axis=(0, 1))).max()


@pytest.mark.parametrize("strength", ["wide", "mild", "rendered"])
def test_augment_crop_keeps_copper_visible_and_stacks_the_reference(strength):
    crop = create_crop((6, 62, 24), (14, 112, 44))
    rng = np.random.default_rng(0)
    augmented = [augment_crop(crop, crop, strength, rng) for _ in range(100)]
    assert {(result.shape, result.dtype.name) for result in augmented} == {((64, 64, 6), "uint8")}
    assert np.percentile([measure_contrast(result) for result in augmented], 5) > 12


def test_augment_crop_keeps_a_scan_binary():
    scan = create_crop(0, 255)[..., :1].copy()
    rng = np.random.default_rng(0)
    for _ in range(10):
        augmented = augment_crop(scan, None, "wide", rng)
        assert set(np.unique(augmented)) == {0, 255}
        assert (augmented != scan).mean() < 0.03


def test_augment_solder_mask_gives_a_green_board_every_hue():
    crop = create_crop((6, 62, 24), (14, 112, 44))
    rng = np.random.default_rng(0)
    assert {int(augment_solder_mask(crop, rng)[0, 0].argmax()) for _ in range(60)} == {0, 1, 2}


def test_augment_solder_mask_leaves_bare_copper_unchanged():
    crop = create_crop((150, 162, 72), (208, 142, 104))
    rng = np.random.default_rng(0)
    assert all(np.array_equal(augment_solder_mask(crop, rng), crop) for _ in range(20))
