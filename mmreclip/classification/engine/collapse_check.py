"""The guard's test of a classifier after self-training without a source."""

import torch
from torch import Tensor

MIN_ZERO_SHOT_AGREEMENT = 0.2  # accurate predictions differ from about half of a weak model's
MIN_DIVERSITY_RATIO = 0.5


def find_collapse(predictions: Tensor, zero_shot: Tensor, class_count: int) -> str | None:
    """Return why the trained model's predictions indicate a collapse, or None.

    Diversity is relative to the zero-shot model's, so a target without some classes passes.

    Args:
        predictions, zero_shot: (N,) each model's class indices for the target images.
    """
    advice = 'Lower optim_wrapper.optimizer.lr, or check the class names.'
    final_count, initial_count = map(_count_effective_classes, (predictions, zero_shot))
    # One class is no diversity, so the test also applies to two classes.
    if final_count - 1 < MIN_DIVERSITY_RATIO * (initial_count - 1):
        return (
            f'its predictions collapsed from an effective {initial_count:.1f} classes to '
            f'{final_count:.1f}. {advice}'
        )
    agreement = float((predictions == zero_shot).float().mean())
    if agreement < max(MIN_ZERO_SHOT_AGREEMENT, 1 / class_count):
        return f'it agrees with only {agreement:.0%} of the zero-shot predictions. {advice}'
    return None


def _count_effective_classes(labels: Tensor) -> float:
    """Return the perplexity of the class frequencies: K for K equally frequent classes."""
    return float(torch.special.entr(labels.bincount() / len(labels)).sum().exp())
