"""Standardization and principal components of (N, d) feature matrices."""

import torch
from torch import Tensor


def standardize_features(features: Tensor) -> Tensor:
    """Return `features` centered, and scaled by one factor to a mean squared norm of 1."""
    features = features - features.mean(0)
    return features.div_((features.norm() / len(features) ** 0.5).clamp(min=1e-6))


def reduce_dimension(features: Tensor, dim: int) -> Tensor:
    """Return the first `dim` principal components of centered `features`, if they have more."""
    row_count, width = features.shape
    if width <= dim:
        return features
    if row_count < width:
        variances, components = torch.linalg.eigh((features @ features.T).double())
        return (components * variances.clamp(min=0).sqrt())[:, -dim:].to(features)
    directions = torch.linalg.eigh((features.T @ features).double()).eigenvectors
    return features @ directions[:, -dim:].to(features)
