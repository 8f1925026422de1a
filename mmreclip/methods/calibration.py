"""Temperature scaling without labels, and the expected calibration error."""

import math

import torch
from torch import Tensor

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.25, 64.0
NUM_BISECTION_STEPS = 16
MAX_ELEMENTS = 2**22  # of the logits that the temperature is fitted on
NUM_BINS = 15


def fit_temperature(logits: Tensor, accuracy: float) -> float:
    """Return the temperature at which the mean top probability of (N, K) `logits` is `accuracy`."""
    logits = logits[:: math.ceil(logits.numel() / MAX_ELEMENTS)]
    low, high = MIN_TEMPERATURE, MAX_TEMPERATURE
    for _ in range(NUM_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        is_overconfident = (logits / middle).softmax(1).amax(1).mean() > accuracy
        low, high = (middle, high) if is_overconfident else (low, middle)
    return math.sqrt(low * high)


def compute_calibration_error(scores: Tensor, is_correct: Tensor) -> float:
    """Return the expected calibration error of (N,) top probabilities, from 0 to 1.

    It uses `NUM_BINS` bins of equal width (Naeini et al., 2015).
    """
    bins = (scores * NUM_BINS).long().clamp(max=NUM_BINS - 1)
    gaps = torch.bincount(bins, scores.double() - is_correct.double())
    return float(gaps.abs().sum() / len(scores))
