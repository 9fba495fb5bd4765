import subprocess
import sys
import zipfile
from pathlib import Path


def test_the_wheel_runs_the_demo_away_from_the_checkout(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    code = "import pcbscope.cli; print(pcbscope.__file__); pcbscope.cli.main(['demo'])"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.startswith(str(tmp_path.resolve()))
    assert "FAIL, 5 defects" in output
