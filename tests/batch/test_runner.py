import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image

from pcbscope import Inspector, PcbscopeError
from pcbscope.batch.journal import Journal
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY
from pcbscope.synthesis.generator import generate_board

PCBSCOPE = [sys.executable, "-m", "pcbscope"]
LOOPBACK_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@pytest.fixture(scope="module")
def scan():
    return generate_board(2, "scan", (320, 320), ["open", "short"], pitch=30, with_reference=True)


@pytest.fixture
def lot(save, scan, tmp_path):
    """Boards of every verdict, and their reference."""
    for number in range(6):
        save(scan.image if number % 2 else scan.reference, f"lot/{number}.png")
    save(generate_board(3, "scan", (300, 300)).image, "lot/other design.png")
    (tmp_path / "lot/broken.jpg").write_bytes(b"x")
    save(scan.reference, "lot/pages.tif", save_all=True, append_images=[Image.fromarray(scan.image)])
    return tmp_path / "lot", "--reference", save(scan.reference, "reference.png")


def read_results(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.result.*")}


def test_inspect_gives_equal_results_with_one_and_two_processes(cli, lot, tmp_path):
    one, two = (cli("inspect", *lot, "--json", "--workers", count, "--out", tmp_path / count) for count in "12")
    assert one == two
    assert {json.loads(line)["verdict"] for line in one[1].splitlines()} == {"pass", "fail", "not_inspected"}
    assert read_results(tmp_path / "1") == read_results(tmp_path / "2")


def test_resume_skips_only_images_with_unchanged_inputs_and_results(cli, lot, save, scan, tmp_path):
    out = tmp_path / "out"
    arguments = ("inspect", *lot, "--out", out, "--resume")
    first = cli(*arguments, "--json")
    files = read_results(out)
    assert (cli(*arguments, "--json"), read_results(out)) == (first, files)

    save(scan.image, "lot/0.png")  # a board that passed is replaced by a defective one
    (out / "1.result.jpg").unlink()
    with (out / ".pcbscope-journal").open("a") as journal:
        journal.write('\n["cut sho')
    status, output, _ = cli(*arguments)
    assert (status, output.count("done before")) == (2, 7)
    assert "0.png: FAIL, 2 defects" in output
    assert "10 images: 3 pass, 5 fail, 2 not_inspected" in output
    assert cli(*arguments)[1].count("done before") == 9
    save(scan.reference[::-1], "reference.png")
    assert "done before" not in cli(*arguments)[1]
    assert "--resume needs --out" in cli("inspect", *lot, "--resume")[2]


def test_inspect_writes_progress_to_terminal_and_only_json_to_file(lot, tmp_path):
    pty = pytest.importorskip("pty")
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = [*PCBSCOPE, "inspect", lot[0], "--json"]
    progress = b""
    output = tmp_path / "output.jsonl"
    with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):  # Linux raises it once the command has closed the terminal
            while chunk := os.read(controller, 4096):  # a full terminal buffer would block the command
                progress += chunk
    os.close(controller)
    assert len([json.loads(line) for line in output.read_text().splitlines()]) == 9
    assert b"Inspecting" in progress


def test_inspect_rejects_cuda_without_provider(cli, lot):
    if "CUDAExecutionProvider" in __import__("onnxruntime").get_available_providers():
        pytest.skip("this machine has it")
    status, output, errors = cli("inspect", *lot, "--device", "cuda")
    assert (status, output, "onnxruntime-gpu" in errors) == (2, "", True)
    with pytest.raises(PcbscopeError, match="CUDA provider"):
        Inspector(device="cuda")


CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with usage statistics off, this part of Ray's head asks the clouds' metadata addresses where it runs.
Node.start_api_server = lambda *_, **__: None
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, object_store_memory=10**8, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=os.environ | LOOPBACK_RAY, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield psutil.Process(head.pid), address


def test_inspect_on_ray_equals_local_results_after_worker_is_killed(cli, cluster, lot, save, scan, tmp_path):
    head, address = cluster
    for number in range(20):
        save(scan.image, f"lot/more/{number}.png")
    _, expected, _ = cli("inspect", *lot, "--json", "--out", tmp_path / "local")

    def list_busy_workers():
        return [child for child in head.children(recursive=True) if "_inspect" in "".join(child.cmdline())]

    command = [*PCBSCOPE, "inspect", *lot, "--json", "--out", tmp_path / "remote", "--ray", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | LOOPBACK_RAY) as driver:
        output = driver.stdout.readline()
        while len(workers := list_busy_workers()) < 2:
            assert driver.poll() is None
            time.sleep(0.01)
        assert workers[0].ppid() != workers[1].ppid()  # one on each node
        workers[0].send_signal(signal.SIGKILL)
        output += driver.stdout.read()
    assert (driver.returncode, output.splitlines()) == (2, expected.splitlines())
    assert read_results(tmp_path / "remote") == read_results(tmp_path / "local")


def test_inspect_on_ray_names_unreachable_or_malformed_address(cli, lot):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        errors = cli("inspect", *lot, "--ray", address)[2]
    assert f"no Ray cluster answers at {address}" in errors
    assert "needs a node of the cluster on this machine" in errors
    assert "HOST:PORT" in cli("inspect", *lot, "--ray", "local")[2]


def test_inspect_on_ray_names_missing_client_dependency(cli, lot, monkeypatch):
    monkeypatch.setattr("pcbscope.batch.ray_executor.find_spec", lambda _: None)
    status, _, errors = cli("inspect", *lot, "--ray", "ray://127.0.0.1:10001")
    assert status == 2
    assert 'pip install "ray[client]"' in errors


def test_resume_reads_journal_of_release_0_3_0(cli, tmp_path, monkeypatch):
    """The fixture was written with file names as signatures, since paths and times do not survive a checkout."""
    for module in ("job", "journal"):
        monkeypatch.setattr(f"pcbscope.batch.{module}.get_file_signature", lambda path: (path.name,))
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("release-0.3.0"), tmp_path / "batch"))
    shutil.copy(SHIPPED_MODELS_DIRECTORY / "scan.onnx", "model.onnx")
    stored = read_results(Path("out"))
    status, output, _ = cli("inspect", "boards", "--model", "model.onnx", "--out", "out", "--resume", "--json")
    assert status == 2
    expected = [json.loads(stored[f"{name}.result.json"]) for name in ("broken", "defective")]
    assert [result["verdict"] for result in expected] == ["not_inspected", "fail"]
    assert list(map(json.loads, output.splitlines())) == expected
    assert read_results(Path("out")) == stored


def test_resume_inspects_again_when_stored_pass_predates_rule_checks(tmp_path):
    journal = Journal(tmp_path, "job")
    results = {"old": {"verdict": "pass"}, "new": {"verdict": "pass", "coverage": 1}, "failed": {"verdict": "fail"}}
    for key, result in results.items():
        (tmp_path / key).write_text(json.dumps(result))
        journal.append_entry(key, [tmp_path / key])
    assert set(journal.find_results(set(results))) == {"new", "failed"}
