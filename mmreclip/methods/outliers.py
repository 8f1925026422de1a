"""Scoring images that belong to no class, from a set in which most images belong to one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmreclip.methods.pseudo_labeling.graph import build_neighbor_graph, diffuse_labels

INLIER_FRACTION = 0.7  # the images nearest to the center, which define it
MAD_TO_STD = 1.4826
MIN_CUE_STD = (2.0, 1.5, 0.07)  # so that near-duplicates do not make every other image an outlier
THRESHOLD, SUSPECT_THRESHOLD = 5.0, 3.0  # of the sum of the cues, in standard deviations
REFERENCE_FRACTION, MIN_LOG_PRIOR = 0.15, -1.5  # `THRESHOLD` suits this fraction of outliers
SMOOTHING, NUM_SMOOTHING_STEPS = 0.75, 5
RIDGE = 1.0
MASK_LOGIT = -100.0
CHUNK_SIZE = 4096
MAX_SIMILARITY_CUE = 2.5
# A class is distant if few near images, and some distant ones, are confidently predicted as it.
MAX_NEAR_FRACTION, MIN_CONFIDENCE, MIN_DISTANT_COUNT = 0.2, 0.6, 3
SIMILARITY, DISTANCE = 0, 2  # the indices of these cues


class OutlierDetector(nn.Module):
    """Three cues, each as the standard deviations by which it exceeds the set's median.

    They are a low similarity to the best class, a high similarity to generic captions relative to
    the classes, and a large distance from the set's center. Their sum is smoothed over the set's
    neighbor graph, and a linear function of the features carries that correction to new images.

    Args:
        class_count: K.
        dim: d, the width of the texts. Features start with the d values of the unit embedding.
        feature_dim: D, the width of the features.
        generic_count: G, the number of generic captions.
    """

    class_vectors: Tensor
    generic_vectors: Tensor
    generic_mask: Tensor
    center: Tensor
    class_centers: Tensor
    cue_medians: Tensor
    cue_stds: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, class_count: int, dim: int, feature_dim: int, generic_count: int) -> None:
        super().__init__()
        self.register_buffer('class_vectors', torch.zeros(class_count, dim))
        self.register_buffer('generic_vectors', torch.zeros(generic_count, dim))
        self.register_buffer('generic_mask', torch.zeros(generic_count))
        self.register_buffer('center', torch.zeros(feature_dim))
        self.register_buffer('class_centers', torch.zeros(class_count, feature_dim))
        self.register_buffer('cue_medians', torch.zeros(3))
        self.register_buffer('cue_stds', torch.ones(3))
        self.register_buffer('weight', torch.zeros(feature_dim))
        self.register_buffer('bias', torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Return (N,) scores from 0 to 1 for (N, D) features. Above 0.5 is an outlier."""
        correction = (features - self.center) @ self.weight + self.bias
        return (self._sum_cues(self._compute_cues(features)) + correction - THRESHOLD).sigmoid()

    def compute_relative_distance(self, features: Tensor) -> Tensor:
        """Return the (N,) distance cue of (N, D) features, in standard deviations."""
        distances = self._compute_distances(features, self._compute_logits(features))
        return (distances - self.cue_medians[DISTANCE]) / self.cue_stds[DISTANCE]

    @torch.no_grad()
    def fit(self, features: Tensor, class_vectors: Tensor, generic_vectors: Tensor) -> None:
        """Fit to (N, D) features, given (K, d) class vectors and (G, d) generic ones.

        The norm of each vector is the logit scale.
        """
        self.class_vectors.copy_(class_vectors)
        self.generic_vectors.copy_(generic_vectors)
        self.generic_mask.copy_(_mask_synonyms(generic_vectors, class_vectors))
        self.center.copy_(features.median(0).values)
        for _ in range(3):
            distances = (features - self.center).norm(dim=1)
            self.center.copy_(features[distances <= distances.quantile(INLIER_FRACTION)].mean(0))
        self.class_centers.copy_(self.center)
        cues = torch.cat([self._compute_cues(each) for each in features.split(CHUNK_SIZE)])
        centered = features - features.mean(0)
        smoothed = _smooth_values(cues, F.normalize(centered)) if len(cues) > 1 else cues
        self._fit_cue_statistics(cues)
        for _ in range(2):  # many outliers inflate the first estimate
            sums = self._sum_cues(smoothed)
            limit = sums.quantile(INLIER_FRACTION).clamp(min=SUSPECT_THRESHOLD)
            self._fit_cue_statistics(cues[sums <= limit])
        if self._fit_class_centers(features, (cues - self.cue_medians) / self.cue_stds):
            cues = torch.cat([self._compute_cues(each) for each in features.split(CHUNK_SIZE)])
            smoothed = _smooth_values(cues, F.normalize(centered))
        residuals = self._sum_cues(smoothed) - self._sum_cues(cues)
        gram = centered.T @ centered + RIDGE * torch.eye(features.shape[1]).to(features)
        self.weight.copy_(torch.linalg.solve(gram, centered.T @ residuals))
        # If few images exceed the threshold, most of those are the tail of the inliers.
        fraction = (self._sum_cues(smoothed) > THRESHOLD).float().mean()
        log_prior = (fraction / REFERENCE_FRACTION).log().clamp(MIN_LOG_PRIOR, 0)
        offset = residuals.mean() + (self.center - features.mean(0)) @ self.weight
        self.bias.copy_(offset + log_prior)
        scores = torch.cat([self(each) for each in features.split(CHUNK_SIZE)])
        self.bias -= (scores.median().logit(1e-6) + 1).relu()  # outliers are a minority

    def _fit_class_centers(self, features: Tensor, cues: Tensor) -> bool:
        """Give a center to each distant class, and return whether there is one.

        Beside a dominant class, a rare one is as distant as unrelated images are. It differs from
        them in matching its caption, which no image near the center does. `cues` are standardized.
        """
        maxima = [
            self._compute_logits(each).softmax(1).max(1) for each in features.split(CHUNK_SIZE)
        ]
        scores, labels = map(torch.cat, zip(*maxima, strict=True))
        is_distant, class_count = cues[:, DISTANCE] > SUSPECT_THRESHOLD, len(self.class_vectors)
        near_counts = labels[~is_distant & (scores > MIN_CONFIDENCE)].bincount(
            minlength=class_count
        )
        is_missing = near_counts <= MAX_NEAR_FRACTION * (~is_distant).sum() / class_count
        is_missing &= labels[is_distant].bincount(minlength=class_count) >= MIN_DISTANT_COUNT
        has_center = False
        for label in is_missing.nonzero()[:, 0].tolist():
            rows = is_distant & (labels == label)
            if (
                scores[rows].median() > MIN_CONFIDENCE
                and cues[rows, SIMILARITY].median() < MAX_SIMILARITY_CUE
            ):
                self.class_centers[label], has_center = features[rows].mean(0), True
        return has_center

    def _compute_logits(self, features: Tensor) -> Tensor:
        return features[:, : self.class_vectors.shape[1]] @ self.class_vectors.T

    def _compute_distances(self, features: Tensor, logits: Tensor) -> Tensor:
        centers = self.center, self.class_centers[logits.argmax(1)]
        return torch.minimum(*((features - each).square().sum(1) for each in centers)).sqrt()

    def _compute_cues(self, features: Tensor) -> Tensor:
        images = features[:, : self.class_vectors.shape[1]]
        class_logits = self._compute_logits(features)
        generic_logits = images @ self.generic_vectors.T + self.generic_mask
        odds = generic_logits.logsumexp(1) - class_logits.logsumexp(1)
        distances = self._compute_distances(features, class_logits)
        return torch.stack([-class_logits.amax(1), odds, distances], 1)

    def _fit_cue_statistics(self, cues: Tensor) -> None:
        self.cue_medians.copy_(cues.median(0).values)
        deviations = MAD_TO_STD * (cues - self.cue_medians).abs().median(0).values
        self.cue_stds.copy_(deviations.maximum(cues.new_tensor(MIN_CUE_STD)))

    def _sum_cues(self, cues: Tensor) -> Tensor:
        return ((cues - self.cue_medians) / self.cue_stds).relu().sum(1)


def _mask_synonyms(generic_vectors: Tensor, class_vectors: Tensor) -> Tensor:
    """Return (G,) logit offsets that disable captions nearer to a class than other classes are."""
    sample = class_vectors[:1024]
    spacing = (sample @ class_vectors.T).topk(2).values[:, 1].median()
    return MASK_LOGIT * ((generic_vectors @ class_vectors.T).amax(1) > spacing).float()


def _smooth_values(values: Tensor, points: Tensor) -> Tensor:
    """Average (N, c) `values` over the neighbor graph of (N, D) unit `points`."""
    graph = build_neighbor_graph(points)
    degrees, smoothed = diffuse_labels(graph, torch.ones_like(values[:, :1])), values
    for _ in range(NUM_SMOOTHING_STEPS):
        smoothed = values.lerp(diffuse_labels(graph, smoothed) / degrees, SMOOTHING)
    return smoothed
