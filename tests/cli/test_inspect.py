import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import write_deeppcb


def test_json_has_one_line_per_image_and_equals_to_dict(cli, inspector, save, photo, scan, tmp_path):
    paths = [save(photo.image, "a.png"), save(scan.image, "b.png")]
    status, output, _ = cli("inspect", *paths, "--json", "--out", tmp_path / "out")
    lines = [json.loads(line) for line in output.splitlines()]
    assert (status, lines) == (1, [inspector.inspect(path).to_dict() for path in paths])
    assert (lines[0]["width"], lines[0]["height"], lines[0]["reason"]) == (1501, 1103, None)
    assert set(lines[0]["defects"][0]) >= {"class", "score", "box", "severity"}
    assert json.loads((tmp_path / "out" / "a.result.json").read_text()) == lines[0]


def test_a_pass_exits_with_0_and_writes_nothing_without_out(cli, save, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save(photo.reference)
    status, output, _ = cli("inspect", path, "--reference", path)
    assert (status, list(tmp_path.iterdir())) == (0, [path])
    assert "PASS" in output


def test_unreadable_files_do_not_stop_the_batch(cli, save, scan, tmp_path):
    save(scan.image, "lot/deeper/z.PNG")
    for name, content in {"empty.jpg": b"", "phone.heic": b"ftypheic", "notes.txt": b"", "._z.png": b"x"}.items():
        (tmp_path / "lot" / name).write_bytes(content)
    status, output, _ = cli("inspect", tmp_path / "gone.png", tmp_path / "lot", "--json", "--out", tmp_path / "out")
    gone, good, empty, phone = map(json.loads, output.splitlines())
    assert (status, good["verdict"]) == (2, "fail")
    for result, cause in ((gone, "No such file"), (empty, "empty"), (phone, "not a JPEG")):
        assert (result["verdict"], result["defects"]) == ("not_inspected", [])
        assert cause in result["reason"]


def test_results_overwrite_nothing_and_are_skipped_as_input(cli, save, scan, tmp_path):
    for directory in ("one", "two"):
        save(scan.image, f"{directory}/board.png")
    for _ in range(2):
        assert "2 images: 2 fail" in cli("inspect", tmp_path, "--out", tmp_path)[1]
    assert len(list(tmp_path.glob("*.result.jpg"))) == len(list(tmp_path.glob("*.result.json"))) == 4


def test_control_characters_in_a_file_name_are_escaped(cli, save, scan):
    assert "\\x1b[2J[red]\\nPASS.png: FAIL" in cli("inspect", save(scan.image, "\x1b[2J[red]\nPASS.png"))[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--reference", "gone.png"], "the reference gone.png: cannot read"),
        (["--model", "gone.onnx"], "gone.onnx: no such model"),
        (["--model", "scan-reference"], "needs a reference"),
        (["--min-score", "nan"], "from 0 to 1"),
        (["--dpi", "0"], "positive"),
        (["--out", "board.png"], "board.png: File exists"),
        (["nothing"], "nothing: the directory contains no images"),
    ],
)
def test_an_invalid_call_exits_2_with_the_cause(cli, save, scan, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nothing").mkdir()
    status, output, errors = cli("inspect", save(scan.image), "--json", *options)
    assert (status, output) == (2, "")
    assert message in errors


def test_models_lists_the_shipped_models_and_the_variants(cli):
    shipped, variants = ([line.split() for line in table.splitlines()[1:]] for table in cli("models")[1].split("\n\n"))
    assert [row[0] for row in shipped] == [
        "photo",
        "photo-reference",
        "scan",
        "scan-reference",
        "yolov8n-ca",
        "yolov8n-dee",
    ]
    assert ["yolov8l-dee", "44,274,034", "170.5"] in variants


def test_evaluate_scores_what_inspect_lists(cli, tmp_path):
    root = write_deeppcb(tmp_path, 1, 1, 4)
    status, output, _ = cli("evaluate", root, "--json")
    report = json.loads(output)
    lines = cli("inspect", *root.glob("group00002/*/*_test.jpg"), "--json")[1].splitlines()
    listed = sum(len(json.loads(line)["defects"]) for line in lines)
    assert (status, report["images"], report["clean_images"], report["models"]) == (0, 4, 4, ["scan"])
    assert listed == report["defects"] - report["missed_defects"] + report["false_calls"]
    assert report["ap50"] > 0.8
    assert "scan-reference: 4 images" in cli("evaluate", root, "--with-reference")[1]


def test_help_loads_no_engine():
    code = "import sys, pcbscope.cli; print({'cv2', 'numpy', 'openvino', 'onnxruntime', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


AUDITED_PROGRAM = """
import atexit, sys
from pcbscope.cli import main
from pcbscope.inference import backends

def report_network_event(event, arguments):
    if event.startswith(("socket.", "urllib.", "http.")) and event != "socket.gethostname":
        print("NETWORK", event, flush=True)

sys.addaudithook(report_network_event)
atexit.register(lambda: print("TORCH" * ("torch" in sys.modules)))
if sys.argv[1] == "onnxruntime":
    backends.select_cpu_backend = lambda: backends.OnnxRuntimeBackend
main(sys.argv[2:])
"""


@pytest.mark.parametrize("engine", ["default", "onnxruntime"])
def test_inspect_opens_no_connection_and_writes_no_file(save, scan, tmp_path, engine):
    # OpenVINO sends no telemetry when CI is set, and this process has already set both engines' switches.
    hidden = ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
    (home := tmp_path / "home").mkdir()
    environment = {key: value for key, value in os.environ.items() if key not in hidden} | {"HOME": str(home)}
    command = [sys.executable, "-c", AUDITED_PROGRAM, engine, "inspect", save(scan.image)]
    # The hook sees Python's sockets. Where strace is installed, it sees those of the engines' own code too.
    if strace := shutil.which("strace"):
        command = [strace, "-f", "-qq", "-e", "trace=connect,sendto,sendmsg", *command]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "FAIL" in run.stdout, run.stderr
    assert "NETWORK" not in run.stdout
    assert "AF_INET" not in run.stderr
    assert "TORCH" not in run.stdout
    assert list(home.iterdir()) == []
