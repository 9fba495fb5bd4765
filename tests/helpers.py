import numpy as np
from PIL import Image

from pcbscope.core.boxes import compute_iou
from pcbscope.core.detections import CLASSES
from pcbscope.synthesis.generator import generate_board


def count_matches(detections, ground_truth):
    """For each label, the number of detections of its class that overlap it."""
    is_same_class = detections.class_names[:, None] == ground_truth.class_names
    return ((compute_iou(detections.boxes, ground_truth.boxes) >= 0.33) & is_same_class).sum(axis=0)


def assert_finds_exactly(result, ground_truth):
    assert result.verdict == "fail", result.reason
    assert count_matches(result.defects, ground_truth).tolist() == [1] * len(ground_truth)
    assert len(result.defects) == len(ground_truth)


def list_causes(result):
    return [region.cause for region in result.unseen]


def fill_region(pixels, region, value):
    filled = pixels.copy()
    filled[region] = value
    return filled


def write_deeppcb(root, train, validation, test, size=320):
    """Generated scans in DeepPCB's layout."""
    lists = {"trainval.txt": [], "test.txt": []}
    seeds = iter(range(1000, 2000))
    for group, count, listing in (
        ("00001", train, "trainval.txt"),
        ("77000", validation, "trainval.txt"),
        ("00002", test, "test.txt"),
    ):
        images = f"group{group}/{group}"
        labels = f"{images}_not"
        for directory in (images, labels):
            (root / directory).mkdir(parents=True)
        for seed in np.fromiter(seeds, int, count).tolist():
            board = generate_board(seed, "scan", (size, size), CLASSES[:6], pitch=30, with_reference=True)
            Image.fromarray(board.image).save(root / images / f"{seed}_test.jpg", quality=95)
            Image.fromarray(board.reference).save(root / images / f"{seed}_temp.jpg", quality=95)
            rows = [(*map(round, box), CLASSES.index(name) + 1) for name, _, box in board.ground_truth]
            (root / labels / f"{seed}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
            lists[listing].append(f"{images}/{seed}.jpg {labels}/{seed}.txt\n")
    for name, lines in lists.items():
        (root / name).write_text("".join(lines))
    return root
