import zipfile

import numpy as np
import pytest

from pcbscope import PcbscopeError, Reference
from pcbscope.cam import files as files_module
from pcbscope.cam.files import CamFile
from pcbscope.cam.layers import WrongSideError, identify_layers
from tests.cam.helpers import (
    CASES,
    DPI,
    PADS,
    create_excellon,
    create_gerber,
    format_flashes,
    prepare_artwork,
    write_files,
)

LAYER = create_gerber(format_flashes(*PADS))
OTHER_LAYER = create_gerber(format_flashes(*PADS[1:]))

# Top and bottom copper, top and bottom mask, top legend, and then files that are none of these.
NAMING_SCHEMES = {
    "Altium": "b.GTL b.GBL b.GTS b.GBS b.GTO b.GTP b.G1 b.GP1 b.GPT b.GD1 b.GM1",
    "Allegro": "l1_primary.art l4_secondary.art mask_prm.art "
    "mask_sec.art silk_prm.art paste_prm.art l2_gnd.art assy1.art",
    "Allegro by number": "M_lyr1_GAF.art M_lyr10_GAF.art M_smc_GAF.art M_sms_GAF.art M_tslk.art M_lyr2.art M_spc.art",
    "OrCAD PCB": "TOP.art BOTTOM.art Solder_Mask_Top.art "
    "Solder_Mask_Bottom.art silk_screen_top.art LAYER_1.art LAYER_2.art",
    "OrCAD Layout": "b.top b.bot b.smt b.smb b.sst b.spt b.ast b.drd b.in1",
    "PADS": "Top.pho Bottom.pho SMT.pho SMB.pho SST.pho Layer2.pho Layer3.pho",
    "PADS defaults": "art001.pho art004.pho sm001021.pho "
    "sm004028.pho sst001026.pho art002.pho smd001023.pho dd001024.pho",
    "Eagle": "b.cmp b.sol b.stc b.sts b.plc b.crc b.ly2",
    "Eagle 9": "copper_top.gbr copper_bottom.gbr soldermask_top.gbr "
    "soldermask_bottom.gbr silkscreen_top.gbr solderpaste_top.gbr",
    "Eagle for OSH Park": "b.toplayer.ger b.bottomlayer.ger b.topsoldermask.ger "
    "b.bottomsoldermask.ger b.topsilkscreen.ger b.tcream.ger",
    "gEDA": "b.top.gbr b.bottom.gbr b.topmask.gbr b.bottommask.gbr b.topsilk.gbr b.toppaste.gbr b.group3.gbr b.fab.gbr",
    "old gEDA": "b.front.gbr b.back.gbr b.frontmask.gbr b.backmask.gbr b.frontsilk.gbr b.frontpaste.gbr",
    "Zuken": "Conductive-1.fph Conductive-2.fph Resist-A.fph Resist-B.fph Symbol-A.fph MetalMask-A.fph",
    "VeriBest": "EtchLayer1Top.gdo EtchLayer2Bottom.gdo SoldermaskTop.gdo "
    "SoldermaskBottom.gdo SilkscreenTop.gdo AssemblyTop.gdo",
    "FAB 3000": "tl bl ts bs to ko",
    "KiCad": "top_mask-F_Cu.pho top_mask-B_Cu.pho top_mask-F_Mask.pho "
    "top_mask-B_Mask.pho top_mask-F_SilkS.pho top_mask-In1_Cu.pho top_mask-F_Fab.pho",
    "old KiCad": "b-Front.pho b-Back.pho b-Mask_Front.pho "
    "b-Mask_Back.pho b-SilkS_Front.pho b-SoldP_Front.pho b-Adhes_Front.pho",
    "oldest KiCad": "b-Component.pho b-Copper.pho b-Mask_Cmp.pho "
    "b-Mask_Cop.pho b-SilkS_Cmp.pho b-SoldP_Cmp.pho b-Edges_Pcb.pho",
    "Target 3001": "b1.2.Top b1.2.Bot b1.2.StopTop b1.2.StopBot b1.2.PosiTop b1.2.PasteTop",
    "Proteus": "b-Top+Copper.TXT b-Bottom+Copper.TXT b-Top+Solder+Resist.TXT "
    "b-Bottom+Solder+Resist.TXT b-Top+Silk+Screen.TXT b-Top+SMT+Paste.TXT",
    "DesignSpark": "b-Top+Copper.gbr b-Bottom+Copper.gbr b-Top+Copper+(Resist).gbr "
    "b-Bottom+Copper+(Resist).gbr b-Top+Silkscreen.gbr b-Top+Copper+(Paste).gbr",
    "project name with a role": "gas_mask_Top.gbr gas_mask_Bottom.gbr gas_mask_TopMask.gbr "
    "gas_mask_BottomMask.gbr gas_mask_TopSilk.gbr",
}


@pytest.mark.parametrize("scheme", NAMING_SCHEMES)
def test_reference_selects_layers_by_name(tmp_path, scheme):
    names = [name.replace("+", " ") for name in NAMING_SCHEMES[scheme].split()]
    files = {name: create_gerber(f"G04 {index}*", format_flashes(*PADS)) for index, name in enumerate(names)}
    top, bottom = (prepare_artwork(tmp_path, files, side).files for side in ("top", "bottom"))
    assert [*top["copper"], *bottom["copper"], *top["mask"], *bottom["mask"], *top["legend"]] == names[:5]


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("%TF.FileFunction,Copper,L4,Bot,Signal*%", ("copper", "bottom")),
        ("G04 #@! TF.FileFunction,Soldermask,Top*", ("mask", "top")),
        ("%TF.FileFunction,Copper,L2,Inr*%", ("copper", None)),
        ("G04 Layer:  PIN/BOTTOM*\nG04 Layer:  ETCH/BOTTOM*", ("copper", "bottom")),
        ("G04 contains layers solder (0) GND-sldr (1) *", ("copper", "bottom")),
        ("G04 Title: test, solder mask solder side *", ("mask", "bottom")),
    ],
)
def test_identify_layers_prefers_content_to_names(comment, expected):
    [layer] = identify_layers([CamFile("b.gtl", create_gerber(comment))]).values()
    assert layer[:2] == expected


@pytest.mark.parametrize("title", ["%INBottom Copper*%", "%LNBottom*%", "G04 Layer: BottomLayer*"])
def test_identify_layers_reads_the_title_of_a_renamed_file(title):
    [layer] = identify_layers([CamFile("upload", create_gerber(title))]).values()
    assert layer[:2] == ("copper", "bottom")


@pytest.mark.parametrize("role", ["paste", "soldermask", "assembly"])
def test_reference_never_takes_other_layers_for_missing_copper(tmp_path, role):
    with pytest.raises(PcbscopeError, match="cannot tell which file is the top copper"):
        prepare_artwork(tmp_path, {f"b_{role}_top.gbr": LAYER, f"b_{role}_bottom.gbr": OTHER_LAYER})


def test_identify_layers_reads_the_physical_order_of_altium():
    files = [
        CamFile(f"{name}.gbr", create_gerber(f"G04 Layer_Physical_Order={order}*"))
        for order, name in enumerate("abcd", 1)
    ]
    assert [layer.side for layer in identify_layers(files).values()] == ["top", None, None, "bottom"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gbrjob", "l1.gbr"), ("assembly-as-top", "EtchLayer1.gdo"), ("paste-as-top", "board_L1.gbr")],
)
def test_reference_selects_the_copper_of_each_case(name, expected):
    assert Reference(CASES / name, side="top", dpi=DPI).artwork.files == {"copper": [expected]}


def test_reference_follows_a_job_file_against_the_names(tmp_path):
    job = '{"FilesAttributes": [{"Path": "l2.gbr", "FileFunction": "Copper,L1,Top"}]}'
    assert prepare_artwork(tmp_path, {"b.gbrjob": job, "l1.gbr": LAYER, "l2.gbr": OTHER_LAYER}).files["copper"] == [
        "l2.gbr"
    ]


@pytest.mark.parametrize(
    "names", [("a.gtl", "b.gtl"), ("l0.grb", "l1.grb"), ("top.gbr", "top_panel.gbr"), ("x.gbr", "y.gbr")]
)
def test_reference_lists_ambiguous_candidates_and_takes_an_override(tmp_path, names):
    with pytest.raises(PcbscopeError, match=rf"top copper \({names[0]}, {names[1]}\); give --layer copper=FILE"):
        prepare_artwork(tmp_path, dict(zip(names, (LAYER, OTHER_LAYER), strict=True)))
    for override in (names[1], tmp_path / names[1]):
        assert prepare_artwork(tmp_path, {}, layers={"copper": override}).files["copper"] == [names[1]]


def test_reference_takes_the_layers_and_drills_of_one_design_among_several(tmp_path):
    files = {}
    for design, pads in (("main", PADS), ("display", PADS[:3])):
        files |= {f"{design}.{suffix}": create_gerber(format_flashes(*pads)) for suffix in ("gtl", "gts")}
        files[f"{design}-PTH.drl"] = create_excellon(pads)
    artwork = prepare_artwork(tmp_path, files, layers={"copper": "display.gtl"})
    assert artwork.files == {"copper": ["display.gtl"], "mask": ["display.gts"], "drill": ["display-PTH.drl"]}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (".", {}, "name the side"),
        ("b.gts", {}, "b.gts is a mask layer, not a copper layer"),
        ("b.drl", {}, "drill file, not a copper layer"),
        ("b.gtl", {"drill": "README.txt"}, "README.txt is not an Excellon"),
        ("b.gtl", {"drill": "gone"}, "cannot read gone"),
        ("b.gtl", {"layers": {"paste": "b.gts"}}, "'paste' is not one of"),
        ("b.gtl", {"layers": {"copper": None}}, "takes one file"),
        ("b.gtl", {"mirror": True}, "only an image can be mirrored"),
        ("b.gtl", {"dpi": 50_000}, "exceeds the limit"),
    ],
)
def test_reference_names_a_wrong_file_or_option(tmp_path, monkeypatch, source, options, message):
    write_files(tmp_path, {"b.gtl": LAYER, "b.gts": LAYER, "b.drl": create_excellon(PADS), "README.txt": "Two layers"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PcbscopeError, match=message):
        Reference(source, **options)


@pytest.mark.parametrize("source", [".", "b.gbl"])
def test_reference_raises_wrong_side_error_for_a_bottom_layer_as_the_top(tmp_path, source):
    write_files(tmp_path, {"b.gbl": LAYER})
    with pytest.raises(WrongSideError, match=r"the reference upload: .*b\.gbl"):
        Reference(tmp_path / source, side="top", name="upload")


def test_reference_reads_a_zip_and_a_list_of_files_like_a_directory(tmp_path):
    directory = write_files(tmp_path / "fab", {"b.gtl": LAYER, "b.gts": OTHER_LAYER, "b.drl": create_excellon(PADS)})
    with zipfile.ZipFile(tmp_path / "fab.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._b.drl", "\0\5")
        for path in directory.iterdir():
            archive.writestr(f"gerbers/{path.name}", "\ufeff" + path.read_text().replace("\n", "\r\n") + "\0\0")
    expected = Reference(directory, side="top", dpi=DPI)
    for source in (tmp_path / "fab.zip", list(directory.iterdir())):
        actual = Reference(source, side=None if isinstance(source, list) else "top", dpi=DPI)
        assert np.array_equal(actual.pixels(), expected.pixels())
        assert np.array_equal(actual.artwork.mask_openings, expected.artwork.mask_openings)


def test_reference_does_not_skip_an_unreadable_file(tmp_path):
    (tmp_path / "holes").symlink_to(tmp_path / "offline share")
    with pytest.raises(PcbscopeError, match=r"cannot read .*holes"):
        prepare_artwork(tmp_path, {"b.gtl": LAYER})


def test_reference_refuses_a_set_over_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files_module, "MAX_FILE_COUNT", 1)
    with pytest.raises(PcbscopeError, match="at most 1 files"):
        prepare_artwork(tmp_path, {"b.gtl": LAYER, "b.gbl": LAYER})
