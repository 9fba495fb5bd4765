import numpy as np

from pcbscope.core.boxes import group_nearby_boxes


def test_group_nearby_boxes_links_chains_and_separates_distant_boxes():
    boxes = np.array([[0, 0, 10, 10], [100, 0, 110, 10], [28, 0, 38, 10], [14, 0, 24, 10]])
    assert [group.tolist() for group in group_nearby_boxes(boxes, 5)] == [[0, 2, 3], [1]]


def test_group_nearby_boxes_returns_no_group_for_no_boxes():
    assert group_nearby_boxes(np.empty((0, 4)), 5) == []
