import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from tests.evaluation.helpers import run_pycocotools
from tests.helpers import write_deeppcb


@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_evaluate_scores_predictions_as_pycocotools_and_compares_them_with_model(cli, tmp_path):
    dataset = tmp_path / "coco"
    cli("data", "convert", write_deeppcb(tmp_path / "public", 1, 1, 3), "--out", dataset)
    labels = COCO(dataset / "test.json")
    rng = np.random.default_rng(0)
    results = [
        annotation | {"bbox": (annotation["bbox"] + rng.uniform(-6, 6, 4)).tolist(), "score": rng.random()}
        for annotation in labels.anns.values()
    ]
    path = tmp_path / f"{'a-long-name-' * 10}detr.json"
    path.write_text(json.dumps(results))
    expected = run_pycocotools(labels, str(path)).stats[:3]
    report = json.loads(cli("evaluate", dataset, "--predictions", path, "--json")[1].splitlines()[-1])
    assert [report[key] for key in ("ap50_95", "ap50", "ap75")] == pytest.approx(expected, abs=1e-5)

    status, output, _ = cli("evaluate", dataset, "--model", "scan", "--predictions", path, "--out", tmp_path / "out")
    assert status == 0
    assert [line.split()[0] for line in output.splitlines()[:3]] == ["Model", "scan", str(path)]
    assert f"{100 * report['ap50']:.1f}" in (tmp_path / "out/comparison.md").read_text()
    assert len(list(tmp_path.glob("out/**/*.png"))) == 1 + 2 * 3
