from dataclasses import replace

import pytest

from benchmarks.papers import ScoredRun, build_ablation_rows, score_run
from pcbscope.evaluation.evaluator import Report
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME
from pcbscope.training.config import Settings
from recipes import papers


@pytest.mark.parametrize("name", papers.EXPERIMENTS)
def test_every_experiment_has_valid_settings_and_ends_on_640_px(name):
    assert Settings.from_recipe("papers-gpu", **papers.EXPERIMENTS[name].overrides).last_crop == 640


def test_score_run_scores_stored_predictions_and_a_trial_stores_none(small_dataset, tmp_path, monkeypatch):
    (tmp_path / "initial").mkdir()
    (tmp_path / "initial" / CHECKPOINT_FILE_NAME).write_bytes(
        (SHIPPED_MODELS_DIRECTORY / "scan.safetensors").read_bytes()
    )
    overrides = {"variant": "fast", "steps": 1, "crop": 64, "batch": 2, "finish_share": 0, "curve_images": 1}
    experiment = papers.Experiment(lambda _: small_dataset, overrides, "initial")
    monkeypatch.setitem(papers.EXPERIMENTS, "tiny", experiment)
    monkeypatch.setattr(papers, "RUNS_DIRECTORY", tmp_path)
    monkeypatch.setattr(papers, "PREDICTIONS_DIRECTORY", tmp_path / "predictions")
    path = tmp_path / "predictions/tiny.json.gz"

    papers.run_experiment("tiny", tmp_path, {"seed": 1}, 0)
    assert not path.exists()
    papers.run_experiment("tiny", tmp_path, {}, 0)
    assert score_run("tiny", path, tmp_path).report.ap50 > 0.8

    other_split = replace(small_dataset, train=small_dataset.train[1:])
    monkeypatch.setitem(papers.EXPERIMENTS, "tiny", replace(experiment, load_dataset=lambda _: other_split))
    with pytest.raises(SystemExit, match="its split differs"):
        score_run("tiny", path, tmp_path)


def test_build_ablation_rows_gives_the_gain_over_stock_and_its_standard_error():
    runs = [
        ScoredRun("", {"variant": variant}, "CPU", Report.model_construct(ap50=ap50, ap50_95=0.5))
        for variant, scores in {"yolov8n": (0.90, 0.92), "yolov8n-ca": (0.93, 0.95)}.items()
        for ap50 in scores
    ]
    *_, row = build_ablation_rows(runs)
    assert row == ("`yolov8n-ca`", "2", "94.0 ± 1.4", "50.0 ± 0.0", "+3.0 ± 1.4", "+0.0 ± 0.0")
