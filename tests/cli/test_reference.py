import numpy as np
from PIL import Image

from pcbscope import Reference
from tests.cam.helpers import DPI, PADS, create_excellon, create_gerber, format_flashes, get_value, write_files


def test_reference_command_prints_each_role_and_writes_a_preview(cli, tmp_path):
    pads = create_gerber("%TO.N,GND*%", format_flashes(*PADS))
    files = {"x.gbr": pads, "y.gbr": create_gerber(format_flashes(PADS[0])), "b.drl": create_excellon(PADS)}
    options = ["--layer", "copper=x.gbr", "--layer", "mask=y.gbr", "--drill-format", "mm,3.3,TZ", "--dpi", DPI]
    outputs = ["--out", tmp_path / "b.ref", "--preview", tmp_path / "b.png"]
    status, output, _ = cli("reference", write_files(tmp_path / "fab", files), "--side", "top", *options, *outputs)
    assert status == 0
    assert output.splitlines()[0].endswith("at 254 dpi, with 10 holes")
    assert [" ".join(line.split()) for line in output.splitlines()[1:]] == [
        "copper x.gbr",
        "mask y.gbr",
        "legend none",
        "outline none",
        "drill b.drl",
        "nets 1 named in x.gbr",
    ]
    artwork = Reference(tmp_path / "b.ref").artwork
    preview = np.asarray(Image.open(tmp_path / "b.png").convert("RGB"))
    hole, open_pad, covered_pad, substrate = [(5, 5), (5.7, 5), (8.8, 6.7), (15, 5)]
    assert preview.shape[:2] == artwork.copper.shape
    assert len({tuple(get_value(artwork, preview, *point)) for point in (hole, open_pad, covered_pad, substrate)}) == 4


def test_reference_command_mirrors_an_image_and_does_not_overwrite_it(cli, save, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 70, 3), np.uint8)
    source = save(pixels, "artwork.png")
    status, _, error = cli("reference", source, "--mirror", "--out", tmp_path / "b.ref", "--preview", source)
    assert (status, "would overwrite" in error) == (2, True)
    assert cli("reference", source, "--mirror", "--out", tmp_path / "b.ref")[0] == 0
    assert np.array_equal(Reference(tmp_path / "b.ref").pixels(), pixels[:, ::-1])
