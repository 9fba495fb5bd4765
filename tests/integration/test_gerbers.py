"""Scans and photos against Gerber files."""

import json

import cv2
import numpy as np
import pytest

from pcbscope import Inspector, Reference
from pcbscope.synthesis.layout import Layout
from pcbscope.synthesis.rendering import Finish, render_photo
from tests.helpers import list_causes
from tests.integration.boards import (
    DRILL_TEXT,
    PADS,
    TRACES,
    draw_copper,
    draw_photo,
    format_copper,
    to_pixel,
    write_finished_set,
)

CUT = (109, TRACES[4][1])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Copper and drills, with no outline."""
    directory = tmp_path_factory.mktemp("fab")
    (directory / "a.x1").write_text(format_copper())
    (directory / "b.x2").write_text(format_copper("Copper,L2,Bot"))
    (directory / "holes").write_text(DRILL_TEXT)
    return directory


@pytest.fixture(scope="module")
def reference(directory):
    return Reference(directory, side="top")


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    return write_finished_set(tmp_path_factory.mktemp("finished") / "fab")


@pytest.fixture(scope="module")
def finished_reference(finished_directory):
    return Reference(finished_directory, side="top")


@pytest.mark.parametrize(("etch_px", "verdict"), [(-3, "fail"), (-2, "fail"), (-1, "pass"), (0, "pass"), (1, "pass")])
def test_inspect_measures_even_etch_and_judges_it_by_the_limits(inspector, reference, etch_px, verdict):
    result = inspector.inspect(~draw_copper(etch_px, undrilled=PADS), reference, stage="etched")
    assert (result.verdict, len(result.defects)) == (verdict, int(verdict == "fail"))
    assert result.copies[0].etch_bias_px == pytest.approx(etch_px, abs=0.4)
    assert result.copies[0].etch_bias_mm == pytest.approx(etch_px / 30, abs=0.015)


@pytest.mark.parametrize("capture", ["scan", "negative", "rotated", "dark background", "bare", "green"])
def test_inspect_places_defects_in_gerber_coordinates(inspector, reference, capture):
    def simulate_capture(mask):
        if capture in ("bare", "green"):
            rng = np.random.default_rng(1)
            empty = np.zeros_like(mask)
            return render_photo(Layout(mask, empty, empty, ()), Finish.random(capture, rng), 1.5, rng)
        if capture == "dark background":
            return np.pad(~mask[62:-48, 72:-75], 70)
        return {"scan": ~mask, "negative": mask, "rotated": np.rot90(~mask)}[capture]

    result = inspector.inspect(simulate_capture(draw_copper(undrilled=[PADS[3]], cut=CUT)), reference).to_dict()
    defects = {defect["class"]: defect for defect in result["defects"]}
    assert (result["verdict"], sorted(defects), len(result["defects"])) == ("fail", ["missing_hole", "open"], 2)
    assert defects["missing_hole"]["position_mm"] == pytest.approx(PADS[3], abs=0.1)
    assert defects["open"]["position_mm"] == pytest.approx(CUT, abs=0.15)
    assert (defects["open"]["confirmed"], defects["open"]["nets"]) == (True, ["DATA4"])
    assert inspector.inspect(simulate_capture(draw_copper()), reference).verdict == "pass"


def test_inspect_expects_the_bottom_side_from_below(inspector, directory, reference):
    from_below = ~draw_copper(cut=CUT)[:, ::-1]
    bottom = Reference(directory, side="bottom")
    assert inspector.inspect(from_below, bottom).details[0].position_mm == pytest.approx(CUT, abs=0.15)
    assert "mirror" in inspector.inspect(from_below, reference).reason
    assert "mirror" in inspector.inspect(~draw_copper(), bottom).reason


def test_inspect_accepts_either_view_of_a_layer_without_a_side(inspector, directory, tmp_path):
    (tmp_path / "layer").write_text(format_copper(None))
    reference = Reference(tmp_path / "layer", drill=directory / "holes")
    for scan in (~draw_copper(cut=(109, 51)), ~draw_copper(cut=(109, 51))[:, ::-1]):
        result = inspector.inspect(scan, reference)
        assert result.details[0].position_mm == pytest.approx((109, 51), abs=0.15)
        x1, _, x2, _ = result.defects.boxes[0].astype(int)
        assert (scan[to_pixel(109, 51)[1], x1:x2] == 255).any()


def test_each_board_of_a_tight_panel_is_judged_against_the_artwork(inspector, reference):
    good, bad = (~copper[75:-65, 85:-85] for copper in (draw_copper(), draw_copper(cut=(109, 51))))
    panel = np.pad(np.block([[good, good], [bad, good]]), 60, constant_values=255)
    assert [copy.verdict for copy in inspector.inspect(panel, reference).copies] == ["pass", "pass", "fail", "pass"]


@pytest.mark.parametrize("is_photo", [False, True])
def test_only_the_etched_stage_excuses_undrilled_holes(inspector, finished_reference, is_photo):
    copper = draw_copper(undrilled=PADS)
    image = draw_photo(copper, is_finished=False) if is_photo else ~copper
    verdicts = [
        inspector.inspect(image, finished_reference, stage=stage).verdict for stage in (None, "drilled", "etched")
    ]
    assert verdicts == ["fail", "fail", "pass"]


@pytest.mark.parametrize(("is_finished", "stage"), [(True, "finished"), (False, "drilled")])
def test_inspect_tells_the_stage_and_passes_a_good_photo(inspector, finished_reference, is_finished, stage):
    result = inspector.inspect(draw_photo(draw_copper(), is_finished), finished_reference)
    assert (result.verdict, result.stage) == ("pass", stage)
    assert result.coverage > 0.98  # what the legend hides does not count
    assert 0.03 < result.detection_limit_mm < 0.15


def test_inspect_names_the_nets_of_defects_under_the_solder_mask(inspector, finished_reference):
    result = inspector.inspect(draw_photo(draw_copper(cut=CUT, bridge=(110, 51)), is_finished=True), finished_reference)
    nets = {
        name: sorted(attributes.nets) for (name, _, _), attributes in zip(result.defects, result.details, strict=True)
    }
    assert (result.verdict, nets) == ("fail", {"open": ["DATA4"], "short": ["DATA0", "DATA1"]})


def test_an_order_number_is_one_review_item(inspector, finished_reference):
    result = inspector.inspect(draw_photo(draw_copper(), is_finished=True, order_number="29481A"), finished_reference)
    assert (result.verdict, result.defects.class_names.tolist()) == ("review", ["foreign_material"])


def test_a_large_unetched_area_is_not_learned_as_the_substrates_color(inspector, finished_reference):
    copper = draw_copper()
    cv2.rectangle(copper, to_pixel(114, 63.4), to_pixel(123.4, 49.1), 255, -1)
    result = inspector.inspect(draw_photo(copper, is_finished=False), finished_reference, stage="etched")
    assert (result.verdict, "short" in result.defects.class_names) == ("fail", True)


def test_a_photo_whose_copper_does_not_show_never_passes(inspector, finished_reference):
    pads_only = (
        cv2.morphologyEx(draw_copper(undrilled=PADS), cv2.MORPH_OPEN, np.ones((20, 20), np.uint8)) & draw_copper()
    )
    result = inspector.inspect(draw_photo(pads_only, is_finished=True), finished_reference)
    assert result.verdict == "review"
    assert "copper and substrate cannot be told apart" in list_causes(result)
    assert result.coverage < 0.5


def test_a_scan_model_inspects_the_copper_mask_of_a_photo(finished_reference):
    result = Inspector("scan-reference").inspect(
        draw_photo(draw_copper(cut=CUT), is_finished=False), finished_reference
    )
    assert (result.verdict, result.defects.class_names.tolist()) == ("fail", ["open"])


def test_the_command_takes_a_fabrication_directory_and_writes_an_overlay_for_a_refusal(
    cli, finished_directory, save, tmp_path
):
    photo = draw_photo(draw_copper(), is_finished=True)
    options = ["--reference", finished_directory, "--side", "top", "--json", "--out", tmp_path / "out"]
    status, output, _ = cli("inspect", save(photo, "good.png"), save(photo[:, ::-1], "mirrored.png"), *options)
    good, mirrored = map(json.loads, output.splitlines())
    assert (status, good["verdict"], "mirror" in mirrored["reason"]) == (2, "pass", True)
    assert (tmp_path / "out" / "mirrored.result.jpg").exists()


def test_diagnose_accepts_a_good_capture_and_measures_it(cli, finished_directory, save, tmp_path):
    path = save(draw_photo(draw_copper(), is_finished=False))
    status, output, _ = cli(
        "diagnose", path, "--reference", finished_directory, "--side", "top", "--json", "--out", tmp_path
    )
    figures = json.loads(output)
    assert (status, figures["is_acceptable"], figures["advice"]) == (0, True, [])
    assert (figures["pixels_per_mm"], figures["min_width_px"]) == pytest.approx((30, 15), abs=0.5)
    assert figures["blur_px"] == pytest.approx(1, abs=0.3)
    assert (tmp_path / "board-diagnosis.result.jpg").exists()


@pytest.mark.parametrize(
    ("degrade", "advice"),
    [
        (lambda photo: cv2.resize(photo, None, fx=0.35, fy=0.35, interpolation=cv2.INTER_AREA), "raise the resolution"),
        (lambda photo: photo[:, :600], "outside the image"),
        (lambda photo: cv2.GaussianBlur(photo, (0, 0), 6), "focus"),
        (lambda photo: np.full_like(photo, 90), "cannot be inspected"),
    ],
)
def test_diagnose_says_what_to_change(inspector, finished_reference, degrade, advice):
    diagnosis = inspector.diagnose(degrade(draw_photo(draw_copper(), is_finished=False)), finished_reference)
    assert not diagnosis.is_acceptable
    assert advice in " ".join(diagnosis.advice)
