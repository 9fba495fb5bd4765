import numpy as np
import pytest

from pcbscope import PcbscopeError, Reference

PHOTO = np.random.default_rng(0).integers(0, 256, (60, 70, 3), np.uint8)


def test_reference_mirrors_an_image_and_the_stored_ignore_zones(tmp_path):
    Reference(PHOTO, ignore=[(0, 0, 10, 60)]).save(tmp_path / "b.ref")
    mirrored = Reference(tmp_path / "b.ref", mirror=True)
    assert np.array_equal(mirrored.pixels(), PHOTO[:, ::-1])
    assert np.flatnonzero(mirrored.ignored[0]).tolist() == list(range(60, 70))


@pytest.mark.parametrize("options", [{"side": "top"}, {"drill": "b.drl"}, {"layers": {"mask": None}}, {"netlist": "b"}])
def test_reference_refuses_gerber_options_for_an_image(options):
    with pytest.raises(PcbscopeError, match="only with Gerbers"):
        Reference(PHOTO, **options)


@pytest.mark.parametrize(
    ("shape", "value", "message"), [((60, 70), 255, "hides 100%"), ((60, 70), 0, "no white"), ((50, 90), 0, "is 90")]
)
def test_reference_refuses_an_implausible_ignore_mask(shape, value, message):
    with pytest.raises(PcbscopeError, match=message):
        Reference(PHOTO, ignore=np.full(shape, value, np.uint8))
