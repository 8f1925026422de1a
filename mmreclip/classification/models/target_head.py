"""What the robust recipe adds to a frozen classifier, from the target's images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmreclip.classification.models.prompt_bank import GENERIC_SUBJECTS
from mmreclip.methods.outliers import OutlierDetector

OUTPUT_SCALE, GAIN_SCALE = (
    10.0,
    3.0,
)  # so that the adapters' learning rate suits this head
PRIOR_PRECISION = 0.01  # of the Gaussian prior on the scaled weights
SMALL_TARGET_SIZE = 100  # with fewer images the prior tightens, or the head would fit their noise
MAX_DISTANCE = 4.5  # from the target's center, in standard deviations: the head counts half there
GATE_SLOPE = 3.0


class TargetHead(nn.Module):
    """A linear correction of the logits, from the final and the intermediate image features.

    It fades out on images far from the target, and its prior keeps it near zero on a small target.
    Until `activate` is called, the classifier does not use it.

    Args:
        dim, feature_dim: d, the width of the embedding, and D, that with the intermediate features.

    Attributes:
        levels: the argument of `apply_levels`, or zeros if the pixels are not stretched.
        class_vectors: (K, d), from the captions chosen for the target.
        image_count: of the target, without outliers.
    """

    levels: Tensor
    class_vectors: Tensor
    feature_mean: Tensor
    feature_scale: Tensor
    image_count: Tensor

    def __init__(self, class_count: int, dim: int, feature_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(class_count, feature_dim))
        self.bias = nn.Parameter(torch.zeros(class_count))
        self.logit_gain = nn.Parameter(torch.zeros(()))
        self.outliers = OutlierDetector(class_count, dim, feature_dim, len(GENERIC_SUBJECTS))
        self.register_buffer('levels', torch.zeros(4, 3))
        self.register_buffer('class_vectors', torch.zeros(class_count, dim))
        self.register_buffer('feature_mean', torch.zeros(feature_dim))
        self.register_buffer('feature_scale', torch.zeros(feature_dim))
        self.register_buffer('image_count', torch.zeros(()))

    @property
    def is_active(self) -> bool:
        return bool(self.image_count)

    @torch.no_grad()
    def reset(self) -> None:
        """Discard what was fitted to an earlier target."""
        for value in (*self.parameters(), self.levels, self.image_count):
            value.zero_()

    @torch.no_grad()
    def activate(self, features: Tensor, class_vectors: Tensor) -> None:
        """Store `class_vectors`, and the statistics of the target's (N, D) `features`."""
        dim = class_vectors.shape[1]
        variances = features.var(0, correction=0) + 1e-8
        variances[:dim] = variances[:dim].mean()  # the embedding's axes are arbitrary
        variances[dim:] += variances[dim:].mean() / len(features)
        self.feature_mean.copy_(features.mean(0))
        self.feature_scale.copy_((variances * dim).rsqrt())
        self.class_vectors.copy_(class_vectors)
        self.image_count.fill_(len(features))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """Return the corrected (N, K) `logits` of (N, D) `features`."""
        standardized = (features - self.feature_mean) * self.feature_scale
        correction = OUTPUT_SCALE * F.linear(standardized, self.weight, self.bias)
        margin = MAX_DISTANCE - self.outliers.compute_relative_distance(features)
        gate = (GATE_SLOPE * margin).sigmoid()[:, None]
        corrected = (logits + correction) * (GAIN_SCALE * self.logit_gain).exp()
        return logits + gate * (corrected - logits)

    def compute_penalty(self) -> Tensor:
        """Return the prior's negative log-density per image."""
        squares = self.weight.square().sum() + self.bias.square().sum()
        precision = PRIOR_PRECISION * (1 + (SMALL_TARGET_SIZE / self.image_count) ** 4)
        return precision * OUTPUT_SCALE**2 * squares / (2 * self.image_count)
