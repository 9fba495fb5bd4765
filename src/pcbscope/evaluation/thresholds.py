"""Fits a model's two score thresholds on validation data."""

import numpy as np

from pcbscope.evaluation.matching import Matches
from pcbscope.inference.metadata import Thresholds

# One recurring false call on a few designs must not raise the threshold until defects on others are missed.
MAX_REVIEW_THRESHOLD = 0.4
# A few designs without any false call must not let a weak detection fail a board.
MIN_FAIL_THRESHOLD = 0.5
# A miss costs more than a review, and a wrong `fail` more than a defect that is left for review.
_REVIEW_BETA = 1.5
_FAIL_BETA = 0.5
_CANDIDATE_THRESHOLDS = np.arange(5, 86) / 100
_SMOOTHING_SIGMA = 0.05  # a small validation set gives a noisy curve, whose maximum would not generalize


def fit_thresholds(matches: Matches) -> Thresholds:
    """Return the thresholds that maximize the smoothed F scores of `matches`."""
    return Thresholds(
        review=min(_find_best_threshold(matches, _REVIEW_BETA), MAX_REVIEW_THRESHOLD),
        fail=max(_find_best_threshold(matches, _FAIL_BETA), MIN_FAIL_THRESHOLD),
    )


def _find_best_threshold(matches: Matches, beta: float) -> float:
    f_scores = np.array([matches.compute_f_score(threshold, beta) for threshold in _CANDIDATE_THRESHOLDS])
    weights = np.exp(-0.5 * ((_CANDIDATE_THRESHOLDS[:, None] - _CANDIDATE_THRESHOLDS) / _SMOOTHING_SIGMA) ** 2)
    return float(_CANDIDATE_THRESHOLDS[(weights @ f_scores / weights.sum(axis=1)).argmax()])
