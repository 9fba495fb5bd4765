import pytest

from pcbscope import Limits, PcbscopeError


def test_read_accepts_byte_order_mark_and_crlf(tmp_path):
    path = tmp_path / "limits.toml"
    path.write_bytes(b"\xef\xbb\xbf# class 2\r\nwidth_reduction = 30\r\nmin_width_mm = 1\r\n")
    assert Limits.read(path) == Limits(width_reduction=30, spacing_reduction=20, min_width_mm=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# width_reduction = 30", "sets no limit"),
        ("width_reducton = 30", "width_reducton"),
        ("width_reduction = 130", "width_reduction = 130.*less than or equal to 100"),
        ("width_reduction = nan", "width_reduction"),
        ("width_reduction = true", "width_reduction"),
        ("width_reduction = 12,5", "line 1"),
        ("ipc_class = 1", "ipc_class = 1.*2 or 3"),
        ("min_spacing_mm = -0.1", "min_spacing_mm"),
        ("hole_position_tolerance_mm = inf", "hole_position_tolerance_mm"),
    ],
)
def test_read_names_file_and_field_when_invalid(tmp_path, text, message):
    path = tmp_path / "limits.toml"
    path.write_text(text)
    with pytest.raises(PcbscopeError, match=f"limits.toml: .*{message}"):
        Limits.read(path)


@pytest.mark.parametrize(
    ("limits", "ring_mm", "breakout_degrees"),
    [(Limits(), None, 90), (Limits(ipc_class=3), 0.05, 0), (Limits(min_annular_ring_mm=0.1), 0.1, 0)],
)
def test_limits_derive_ring_and_breakout_from_ipc_class(limits, ring_mm, breakout_degrees):
    assert limits.required_annular_ring_mm == ring_mm
    assert limits.max_breakout_degrees == breakout_degrees


def test_limits_load_json_of_release_0_3_0():
    assert Limits.model_validate_json('{"width_reduction":30.0,"spacing_reduction":20.0}') == Limits(width_reduction=30)
