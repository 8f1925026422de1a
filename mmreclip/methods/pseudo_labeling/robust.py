"""The robust pseudo-labeler: cluster, name the clusters, shrink towards zero-shot, and calibrate.

docs/methods.md gives the equations, and docs/results.md the ablations.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.methods.calibration import fit_temperature
from mmreclip.methods.pseudo_labeling.corrections import interpolate_corrections
from mmreclip.methods.pseudo_labeling.discriminant import DiscriminantClustering
from mmreclip.methods.pseudo_labeling.graph import build_neighbor_graph, compute_edge_agreement
from mmreclip.methods.pseudo_labeling.mixtures import LOGIT_SCALE
from mmreclip.methods.pseudo_labeling.naming import ClusterNaming
from mmreclip.methods.statistics import reduce_dimension, standardize_features
from mmreclip.ops.matmul import linear

TEXT_LOGIT_STD = 1.4  # in the clustering, whatever the encoder's logit scale
INTERMEDIATE_WEIGHT = 1.7  # relative to the final features
INTERMEDIATE_DIM = 128
LARGE_CLASS_SIZE = 300  # the images per class at which `clusters` counts 1.5 times
BALANCE_WEIGHT = 3.0  # of the penalty on unequal class sizes, in the balanced candidate
CUT_MARGIN, RELATIVE_CUT_MARGIN, SMALL_GRAPH_SIZE = 0.008, 0.04, 12
CLUSTER_WEIGHT = 3.0  # of the clusters' log-probabilities against the zero-shot logits
MAX_CORRECTION = 50.0  # the largest zero-shot margin that the clusters can overturn, in logits
CORRECTION_SIZE = 13.0  # the class size at which they can overturn an eighth of that
MIN_CLASS_COUNT = 12  # a few images are weak evidence, even if they form one large cluster
AGREEMENT_EXPONENT = 0.85  # 1 if the errors of neighbors coincide, and 0.5 if they are independent
HALF_AGREEMENT_SIZE = 4.0  # the class size at which the graph and zero-shot count equally
PINNED_LOGIT, CORRECTION_LOGIT = 40.0, 12.0  # of a pinned image, and of a full correction nearby
AMPLE_LABELS_PER_CLASS, MIN_TEXT_WEIGHT = 5, 0.3


class _Candidate(NamedTuple):
    """An assignment `z`, (N, K), and the fraction of the graph's edges that it does not cut."""

    clustering: DiscriminantClustering
    balance: float
    z: Tensor
    agreement: float


def compute_robust_labels(
    images: Tensor,
    texts: Tensor,
    known: tuple[Tensor, Tensor] | None = None,
    pinned: tuple[Tensor, Tensor] | None = None,
    intermediate: Tensor | None = None,
    logit_scale: float = LOGIT_SCALE,
    clusters: float = 9.0,
    smoothing: float = 2.5,
    debias: float = 0.6,
    sparsity: float = 40.0,
    anchoring: float = 20.0,
    balancing: bool = True,
) -> Tensor:
    """Return calibrated (N, K) probabilities for (N, d) unit images and (K, d) unit texts.

    Args:
        known: (M, d) unit features and (M,) labels of other labeled images, of any domain.
        pinned: the (P,) indices and (P,) labels of those of `images` whose class is known.
        intermediate: (N, w) other features of `images`, used if they cluster at least as well.
        logit_scale: the factor from a cosine to a zero-shot logit.
        clusters: the weight of an image's distance from each class's other images.
        smoothing: the weight of its neighbors' labels.
        debias: the subtracted fraction of a text's mean logit on other classes' images.
        sparsity: the penalty on small classes when many classes are empty.
        anchoring: the weight of the known images among its neighbors.
        balancing: whether to try a candidate with more equal class sizes.
    """
    if pinned is not None and not len(pinned[0]):
        pinned = None
    text_logits = linear(images, texts - texts.mean(0))
    text_unit = text_logits.norm().clamp(min=1e-6) / text_logits.numel() ** 0.5 / TEXT_LOGIT_STD
    text_logits /= text_unit
    anchors = anchoring * _compute_anchor_weights(images, known, len(texts))
    clusters *= 1 + 1 / (1 + (LARGE_CLASS_SIZE * len(texts) / len(images)) ** 2)
    weights = dict(clusters=clusters, smoothing=smoothing, debias=debias, sparsity=sparsity)

    def cluster_features(features: Tensor, graph: Tensor) -> _Candidate:
        features = reduce_dimension(features, len(features))
        return _assign(DiscriminantClustering(features, graph, text_logits, anchors, **weights))

    best = cluster_features(standardize_features(images), build_neighbor_graph(images))
    if intermediate is not None:
        features = _join_features(images, intermediate)
        candidate = cluster_features(features, build_neighbor_graph(F.normalize(features)))
        best = candidate if candidate.agreement > best.agreement - CUT_MARGIN else best
    clustering, balance, z, agreement = _balance_class_sizes(best) if balancing else best
    naming = ClusterNaming.estimate(z, text_logits + anchors, pinned)
    z = naming.rename(z)
    if pinned is not None:
        z = _add_pinned_labels(clustering, z, *pinned).assign(balance, z)

    # The mean size of an image's class measures the evidence.
    class_size = min(float(z.sum(0).square().sum()) / len(z), len(z) / MIN_CLASS_COUNT)
    logits = text_logits.mul_(text_unit * logit_scale)
    confidence = float(logits.softmax(1).amax(1).mean())
    logits.sub_(logits.mean(0), alpha=1 - confidence)
    max_correction = MAX_CORRECTION * (class_size / (class_size + CORRECTION_SIZE)) ** 3
    logits.add_(_convert_to_bounded_logits(z, max_correction)).add_(anchors)
    graph_weight = class_size / (class_size + HALF_AGREEMENT_SIZE)
    accuracy = graph_weight * agreement**AGREEMENT_EXPONENT + (1 - graph_weight) * confidence
    probabilities = naming.add_confusion(logits.div_(fit_temperature(logits, accuracy)).softmax(1))
    if pinned is not None:
        probabilities[pinned[0]] = F.one_hot(pinned[1], len(texts)).to(probabilities)
    return probabilities


def _convert_to_bounded_logits(z: Tensor, max_difference: float) -> Tensor:
    """Return `CLUSTER_WEIGHT * log(z + floor)`, in place. 0 and 1 differ by `max_difference`."""
    return z.add_(1 / math.expm1(max_difference / CLUSTER_WEIGHT)).log_().mul_(CLUSTER_WEIGHT)


def _join_features(images: Tensor, intermediate: Tensor) -> Tensor:
    intermediate = (intermediate - intermediate.mean(0)) / intermediate.std(0).clamp(min=1e-6)
    intermediate = standardize_features(reduce_dimension(intermediate, INTERMEDIATE_DIM))
    return torch.cat([standardize_features(images), INTERMEDIATE_WEIGHT * intermediate], 1)


def _assign(clustering: DiscriminantClustering, balance: float = 0.0) -> _Candidate:
    z = clustering.assign(balance)
    return _Candidate(clustering, balance, z, compute_edge_agreement(clustering.graph, z.argmax(1)))


def _balance_class_sizes(free: _Candidate) -> _Candidate:
    """Return the candidate with more equal class sizes, if it cuts hardly more edges than `free`.

    If the true sizes are unequal, equal ones split a class, which cuts many edges.
    """
    balanced = _assign(free.clustering, BALANCE_WEIGHT)
    noise = (SMALL_GRAPH_SIZE / len(free.z)) ** 2
    margin = CUT_MARGIN + RELATIVE_CUT_MARGIN * (1 - free.agreement) + noise
    return balanced if balanced.agreement >= free.agreement - margin else free


def _add_pinned_labels(
    clustering: DiscriminantClustering, z: Tensor, indices: Tensor, labels: Tensor
) -> DiscriminantClustering:
    """Return `clustering` with the labels' logits, and with less trust in the texts."""
    coverage = min(1.0, len(labels) / (AMPLE_LABELS_PER_CLASS * z.shape[1]))
    # Labels that nearly all contradict `z` were picked as errors, so their neighbors may be right.
    weight = CORRECTION_LOGIT * coverage**0.5 * float(z[indices, labels].mean())
    logits = weight * interpolate_corrections(clustering.features, z, indices, labels)
    logits[indices, labels] += PINNED_LOGIT
    return replace(
        clustering,
        text_logits=clustering.text_logits * (1 - (1 - MIN_TEXT_WEIGHT) * coverage),
        anchors=logits.add_(clustering.anchors),
        clusters=clustering.clusters * (1 + coverage),
    )


def _compute_anchor_weights(
    images: Tensor, known: tuple[Tensor, Tensor] | None, class_count: int
) -> Tensor:
    """Return the sparse (N, K) weights of each image's edges to known images of each class.

    The graph is over both sets, so the images of a distant domain get few edges.
    """
    image_count = len(images)
    rows = labels = images.new_zeros(0, dtype=torch.long)
    weights = images.new_zeros(0)
    if known is not None:
        edges = build_neighbor_graph(torch.cat([images, known[0]])).to_sparse_coo()
        rows, columns = edges.indices()
        is_anchor_edge = (rows < image_count) & (columns >= image_count)
        rows, labels = rows[is_anchor_edge], known[1][columns[is_anchor_edge] - image_count]
        weights = edges.values()[is_anchor_edge]
    return _build_sparse_matrix(rows, labels, weights, (image_count, class_count))


def _build_sparse_matrix(
    rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]
) -> Tensor:
    indices = torch.stack([rows, columns])
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)
