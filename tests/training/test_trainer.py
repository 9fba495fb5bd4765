from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pcbscope import PcbscopeError
from pcbscope.core.detections import Detections
from pcbscope.core.types import Polarity
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, Detector
from pcbscope.training import step, trainer
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, load_network, read_weights
from pcbscope.training.config import Settings
from pcbscope.training.export.wrapper import ExportWrapper
from pcbscope.training.run import create_metadata, train_model

STEM_WEIGHT = "backbone.stem.0.weight"


class InterruptError(Exception):
    pass


def create_settings(**overrides):
    return Settings(**{"steps": 4, "batch": 4, "crop": 64, "curve_images": 1} | overrides)


@pytest.mark.parametrize(("batch", "expected_count"), [(4, 2), (16, 4)])
def test_train_model_freezes_batch_norm_if_the_large_crops_are_few(small_dataset, tmp_path, batch, expected_count):
    train_model(small_dataset, tmp_path, create_settings(batch=batch, finish_share=0.5))
    assert load_network(tmp_path / CHECKPOINT_FILE_NAME).backbone.stem[1].num_batches_tracked == expected_count


@pytest.mark.parametrize("steps", [2, 1000])
def test_train_model_saves_no_non_finite_weights(small_dataset, tmp_path, steps):
    with pytest.raises(PcbscopeError, match="not finite at step 2"):
        train_model(small_dataset, tmp_path, create_settings(steps=steps, learning_rate=1e30, weight_decay=1e5))
    for path in tmp_path.iterdir():
        assert read_weights(path)["backbone.stem.1.num_batches_tracked"] == 1


def test_train_model_repeats_a_seed_if_the_set_exceeds_the_cache(small_dataset, tmp_path, monkeypatch):
    stems = []
    for index, (seed, checkpoint_interval) in enumerate([(0, 30), (0, 0), (1, 30)]):
        monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", checkpoint_interval)
        settings = create_settings(steps=10, batch=16, seed=seed, missed_share=0.5, cache_gigabytes=0.00015)
        train_model(small_dataset, tmp_path / str(index), settings)
        stems.append(read_weights(tmp_path / str(index) / CHECKPOINT_FILE_NAME)[STEM_WEIGHT])
    assert torch.equal(stems[0], stems[1])
    assert not torch.equal(stems[0], stems[2])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_train_model_has_about_the_same_loss_in_mixed_precision(small_dataset, tmp_path, monkeypatch, dtype):
    losses = []
    for compute_dtype in (torch.float32, dtype):
        monkeypatch.setattr(trainer, "select_compute_dtype", lambda _, result=compute_dtype: result)
        settings = create_settings(steps=1, finish_share=0)
        losses.append(train_model(small_dataset, tmp_path / str(compute_dtype), settings).history[0]["loss"])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_train_model_skips_float16_overflows_until_the_loss_scale_fits(small_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "select_compute_dtype", lambda _: torch.float16)
    scaler_class = torch.amp.GradScaler
    monkeypatch.setattr(
        step.torch.amp,
        "GradScaler",
        lambda *args, **kwargs: scaler_class(*args, init_scale=2.0**40, backoff_factor=2.0**-20, **kwargs),
    )
    train_model(small_dataset, tmp_path, create_settings(batch=2, finish_share=0))
    tensors = load_file(tmp_path / CHECKPOINT_FILE_NAME)
    assert tensors["optimiser1/0/step"] == 2  # the scales 2^40 and 2^20 overflow
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_train_model_averages_weights_across_an_interruption(small_dataset, tmp_path):
    stems = []

    def record_stem(_, __, state):  # a run of five steps saves after each
        stems.append(load_file(tmp_path / CHECKPOINT_FILE_NAME)[f"network/{STEM_WEIGHT}"].clone())
        if state.step == 3:
            raise InterruptError

    settings = create_settings(steps=5, weight_averaging=1, warm_up_steps=1)
    with pytest.raises(InterruptError):
        train_model(small_dataset, tmp_path, settings, on_progress=record_stem)
    train_model(small_dataset, tmp_path, settings, on_progress=record_stem)
    averaged = load_network(tmp_path / CHECKPOINT_FILE_NAME).state_dict()[STEM_WEIGHT]
    assert len(stems) == 5
    assert not torch.allclose(averaged, stems[-1], atol=1e-4)
    torch.testing.assert_close(averaged, torch.stack(stems).mean(0))


@pytest.mark.parametrize(("recipe", "expected_size"), [("dee-paper", (1, None)), ("ca-paper", (2, 640))])
def test_the_papers_recipes_use_sgd_on_whole_images(small_dataset, tmp_path, recipe, expected_size):
    settings = Settings.from_recipe(recipe, variant="fast", epochs=2, batch=2, crop=128, curve_images=1)
    state = train_model(small_dataset, tmp_path, settings)
    assert state.step == 2 * 4 // 2
    assert (state.info.scale, state.info.fit) == expected_size
    assert any(name.endswith("momentum_buffer") for name in load_file(tmp_path / CHECKPOINT_FILE_NAME))


def test_train_model_limits_fine_tuning_on_few_labels(small_dataset, tmp_path):
    initial_weights = SHIPPED_MODELS_DIRECTORY / "scan.safetensors"
    sample = small_dataset.train[0]
    dataset = replace(small_dataset, train=[replace(sample, ground_truth=sample.ground_truth[:1])])
    weight_name = "neck.top_down.0.join.0.weight"
    distances = []
    for name, overrides in (("default", {}), ("explicit", {"learning_rate": 4e-3})):
        train_model(dataset, tmp_path / name, create_settings(steps=60, batch=2, **overrides), initial_weights)
        trained = read_weights(tmp_path / name / CHECKPOINT_FILE_NAME)[weight_name]
        distances.append((trained - read_weights(initial_weights)[weight_name]).norm().item())
    assert 0 < 5 * distances[0] < distances[1]


def test_train_model_learns_the_polarity_of_photos_from_color(tmp_path):
    # These two colors have the same brightest and darkest channel.
    colors = {Polarity.NORMAL: (20, 140, 20), Polarity.INVERTED: (140, 20, 20)}
    label = Detections.from_labels([("open", (20, 20, 44, 44))])
    samples = [
        Sample(np.full((64, 64, 3), color, np.uint8), label, "board", is_rendered=True, polarity=polarity)
        for polarity, color in colors.items()
    ]
    settings = create_settings(steps=100, batch=8, finish_share=0, warm_up_steps=1, learning_rate=0.02)
    state = train_model(Dataset("colors", samples, samples), tmp_path, settings)
    detector = Detector(state.info, ExportWrapper(load_network(tmp_path / CHECKPOINT_FILE_NAME)))
    normal, inverted = (detector.detect(sample.image).inversion_log_odds for sample in samples)
    assert state.info.input_channels == 3
    assert normal < -1 < 1 < inverted


@pytest.mark.parametrize(("box_size", "expected_scale"), [(6, 2), (35, 1), (280, 0.3)])
def test_create_metadata_selects_the_scale_from_the_label_size(scan, box_size, expected_scale):
    sample = replace(scan, ground_truth=Detections.from_labels([("stain", (0, 0, box_size, box_size))]))
    assert create_metadata(Dataset("set", [sample], []), Settings(steps=1)).scale == expected_scale


def test_create_metadata_gives_global_attention_whole_640_px_images_in_the_gpu_recipe(small_dataset):
    assert create_metadata(small_dataset, Settings.from_recipe("papers-gpu", variant="yolov8n-dee")).tile == 640


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_train_model_gives_the_same_weights_with_and_without_cuda_graphs(small_dataset, tmp_path, monkeypatch):
    settings = create_settings(steps=20, finish_share=0.5, weight_averaging=0.2)
    train_model(small_dataset, tmp_path / "graph", settings, worker_count=0)
    monkeypatch.setattr("pcbscope.training.cuda_graph._EAGER_CALL_COUNT", settings.steps)
    train_model(small_dataset, tmp_path / "eager", settings, worker_count=0)
    torch.testing.assert_close(*(read_weights(tmp_path / name / CHECKPOINT_FILE_NAME) for name in ("graph", "eager")))
