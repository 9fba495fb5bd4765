from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from pcbscope import PcbscopeError
from pcbscope.core.detections import CLASSES, Detections
from pcbscope.core.types import Polarity
from pcbscope.datasets.dataset import Sample
from pcbscope.training.config import Settings
from pcbscope.training.data.batch import BatchShape, Feedback
from pcbscope.training.data.crops import render_crop
from pcbscope.training.data.image_cache import ImageCache
from pcbscope.training.data.loading import PreprocessedSample, load_samples
from pcbscope.training.data.replay import generate_replay_samples
from pcbscope.training.data.sampler import CropCenter, CropSampler
from pcbscope.training.data.source import _select_shard, create_batch_source
from pcbscope.training.losses.detection import IGNORED
from tests.training.helpers import create_test_metadata

SETTINGS = Settings(steps=1)
LABEL = Detections.from_labels([("open", (90, 90, 130, 130))])


def create_sampler(*samples, settings=SETTINGS):
    sampler = CropSampler(settings, np.random.default_rng(0))
    for sample in samples:
        sampler.add_sample(sample)
    return sampler


def create_feedback(batch, background_score=0, label_scores=None):
    crop_count, crop_size = batch.shape
    label_scores = np.ones(batch.classes.shape) if label_scores is None else label_scores
    points = np.full((crop_count, 2), crop_size / 2)
    return Feedback(batch.batch_id, np.broadcast_to(background_score, crop_count), points, label_scores)


def create_ten_defect_source(missed_share, worker_count=0):
    """One of the ten defects is a spur."""
    labels = [("spur" if x == 700 else "open", (x, 300, x + 20, 320)) for x in range(100, 2100, 200)]
    sample = Sample(np.zeros((600, 2200), np.uint8), Detections.from_labels(labels), "board")
    metadata = create_test_metadata(classes=("open", "spur"))
    settings = Settings(steps=1, missed_share=missed_share, augmentation="mild")
    return closing(create_batch_source([sample], metadata, settings, [0], worker_count))


def test_render_crop_keeps_boxes_on_their_defects_and_swaps_classes_when_inverted():
    image = np.zeros((300, 400, 1), np.uint8)
    image[100:120, 200:230] = 255
    labels = Detections.from_labels([("spurious_copper", (190, 90, 240, 130))])
    sampler = create_sampler(PreprocessedSample(image, labels, None))
    metadata = create_test_metadata(judges_polarity=True)
    rng = np.random.default_rng(1)
    outcomes = set()
    for _ in range(100):
        crop = render_crop(sampler.draw_placement(128), 128, metadata, SETTINGS, rng)
        if len(crop.classes) and crop.classes[0] >= 0 and 0 < crop.boxes.min() < crop.boxes.max() < 128:
            outcomes.add((metadata.classes[crop.classes[0]], crop.polarity))
            rows, columns = np.nonzero(crop.image[..., 0] == (255 if crop.polarity == Polarity.NORMAL else 0))
            center = crop.boxes[0].reshape(2, 2).mean(axis=0)
            assert center == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5), abs=0.8)
    assert outcomes == {("spurious_copper", Polarity.NORMAL), ("pin_hole", Polarity.INVERTED)}


def test_draw_placement_revisits_rejected_detections():
    sample = PreprocessedSample(np.zeros((2000, 2000, 1), np.uint8), LABEL, None, np.array([(1500, 700)]))
    sampler = create_sampler(sample)
    centers = np.array([sampler.draw_placement(64).map_to_sample(np.full(2, 32)).point for _ in range(200)])
    assert 10 < (np.linalg.norm(centers - (1500, 700), axis=1) < 40).sum() < 35


def test_draw_placement_gives_rendered_samples_their_fraction_whatever_their_count():
    captured = PreprocessedSample(np.zeros((200, 200, 3), np.uint8), LABEL, None)
    rendered = [replace(captured, is_rendered=True) for _ in range(30)]
    sampler = create_sampler(captured, *rendered, settings=Settings(steps=1, rendered_fraction=0.3))
    assert np.mean([sampler.draw_placement(64).sample.is_rendered for _ in range(1000)]) == pytest.approx(0.3, abs=0.05)


def test_record_hard_negative_does_not_revive_a_removed_sample():
    removed, kept = (PreprocessedSample(np.zeros((200, 200, 1), np.uint8), LABEL, None) for _ in range(2))
    sampler = create_sampler(removed, kept)
    sampler.record_hard_negative(CropCenter(removed, np.zeros(2)))
    sampler.remove_oldest_sample(removed)
    sampler.record_hard_negative(CropCenter(removed, np.zeros(2)))
    assert {sampler.draw_placement(64).sample for _ in range(100)} == {kept}


def test_image_cache_cycles_through_a_set_that_exceeds_its_limit(small_dataset):
    sampler = create_sampler()
    images = set()
    with closing(ImageCache(small_dataset.train, create_test_metadata(), sampler, 2 * 320**2)) as cache:
        for _ in range(8):
            samples = {sampler.draw_placement(64).sample for _ in range(16)}
            assert len(samples) <= 2
            images |= {sample.image.tobytes() for sample in samples}
            cache.refill(500_000)
    assert len(images) == 4


def test_load_samples_registers_an_rgb_reference(photo):
    shifted = replace(photo, reference=np.roll(photo.image, (14, -20), (0, 1)))
    (sample,) = load_samples([shifted], create_test_metadata(kind="photo", uses_reference=True, scale=0.5))
    assert sample.image.shape == sample.reference.shape == (552, 751, 3)
    assert np.abs(sample.image.astype(int) - sample.reference)[30:-30, 30:-30].mean() < 2


@pytest.mark.parametrize(("missed_share", "expected"), [(0, 0.065), (0.6, 0.065 * 0.4 + 0.65 * 0.6)])
def test_record_feedback_gives_a_missed_defect_its_fraction_of_the_crops(missed_share, expected):
    with create_ten_defect_source(missed_share) as source:
        batch = source.draw_batch(BatchShape(100, 96))
        source.record_feedback(create_feedback(batch, label_scores=np.where(batch.classes == 1, 0.1, 0.9)))
        has_spur = (source.draw_batch(BatchShape(500, 96)).classes == 1).any(1)
    assert has_spur.float().mean().item() == pytest.approx(expected, abs=0.05)


def test_record_feedback_revisits_a_false_call():
    with create_ten_defect_source(0) as source:
        batch = source.draw_batch(BatchShape(100, 96))
        source.record_feedback(create_feedback(batch, background_score=(batch.classes == 1).any(1).numpy()))
        has_spur = (source.draw_batch(BatchShape(500, 96)).classes != 0).any(1)
    assert has_spur.float().mean() > 0.15


def test_workers_repeat_a_seed_and_follow_feedback_and_shape_changes():
    runs = []
    for _ in range(2):
        batches = []
        with create_ten_defect_source(1, worker_count=2) as source:
            for shape in [BatchShape(60, 64)] * 6 + [BatchShape(50, 96)] * 2:
                batch = source.draw_batch(shape)
                assert batch.shape == shape
                source.record_feedback(create_feedback(batch, label_scores=np.where(batch.classes == 1, 0.1, 0.9)))
                batches.append(batch)
        runs.append([batch.boxes for batch in batches])
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    assert not torch.equal(batches[0].boxes, batches[1].boxes)
    assert {batch.batch_id % 2 for batch in batches[-2:]} == {0, 1}
    assert all((batch.classes == 1).any(1).float().mean() > 0.4 for batch in batches[-2:])


def test_workers_report_an_unreadable_image_without_a_traceback(tmp_path):
    path = tmp_path / "empty.png"
    path.touch()
    source = create_batch_source(
        [Sample(path, LABEL, "board")], create_test_metadata(classes=("open",)), SETTINGS, [0], 1
    )
    with closing(source), pytest.raises(PcbscopeError) as error:
        source.draw_batch(BatchShape(2, 64))
    assert str(error.value) == f"{path}: the file is empty"


@pytest.mark.parametrize(("image_count", "worker_count", "expected_uses"), [(5, 4, 4), (200, 4, 2), (200, 3, 1)])
def test_select_shard_gives_every_image_to_equally_many_workers(image_count, worker_count, expected_uses):
    samples = [Sample(np.empty(0), LABEL, str(index)) for index in range(image_count)]
    selected = [sample for index in range(worker_count) for sample in _select_shard(samples, index, worker_count)]
    assert {selected.count(sample) for sample in samples} == {expected_uses}


def test_generate_replay_samples_shows_only_the_absent_classes():
    metadata = create_test_metadata(classes=CLASSES, uses_reference=True)
    samples = generate_replay_samples(metadata, {*CLASSES[2:], "stain"})
    assert set(Detections.concatenate(sample.ground_truth for sample in samples).class_names) == {"open", "short"}
    assert generate_replay_samples(metadata, CLASSES) == []


def test_draw_batch_marks_ignore_regions_as_ignored_labels():
    regions = Detections.from_labels([("stain", (0, 0, 200, 200))])
    sample = Sample(np.zeros((200, 200), np.uint8), LABEL, "board", ignore_regions=regions)
    with closing(create_batch_source([sample], create_test_metadata(classes=("open",)), SETTINGS, [0])) as source:
        batch = source.draw_batch(BatchShape(30, 64))
    covers_center = ((batch.boxes[..., :2] < 32) & (batch.boxes[..., 2:] > 32)).all(2)
    assert (covers_center & (batch.classes == IGNORED)).any(1).all()
