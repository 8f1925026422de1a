"""Pseudo-labels from image and text features alone."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.errors import InputError, check_choice
from mmreclip.methods.pseudo_labeling.mixtures import (
    LOGIT_SCALE,
    compute_stata_labels,
    compute_transclip_labels,
)
from mmreclip.methods.pseudo_labeling.propagation import propagate_labels
from mmreclip.methods.pseudo_labeling.robust import compute_robust_labels


def compute_zero_shot_labels(images: Tensor, texts: Tensor) -> Tensor:
    """Return (N, K) probabilities for (N, d) unit images and (K, d) unit texts: DaPL's Eq. 1."""
    return (LOGIT_SCALE * images @ texts.T).softmax(1)


METHODS: dict[str, Callable[..., Tensor]] = dict(
    robust=compute_robust_labels,
    zero_shot=compute_zero_shot_labels,
    reclip=propagate_labels,
    transclip=compute_transclip_labels,
    stata=compute_stata_labels,
)
DEFAULT_METHOD = 'robust'


def _are_valid_indices(values: Tensor, size: int) -> bool:
    return bool(torch.isin(values, torch.arange(size, device=values.device)).all())


@torch.no_grad()
def pseudo_label(images: Any, texts: Any, method: str = DEFAULT_METHOD, **options: Any) -> Tensor:
    """Label a set of images transductively, using the similarities among them.

    Args:
        images: (N, d) image features: a tensor or an array, of any norm.
        texts: (K, d) text features, one row per class.
        method: 'robust', 'stata', 'transclip', 'reclip' or 'zero_shot'.
        options: for 'reclip', `neighbours`, `alpha` and `steps`; for 'robust', the arguments
            of `compute_robust_labels`, such as `known` and `pinned`.

    Returns:
        (N, K) probabilities in fp32, on the device of `images`.
    """
    check_choice(method, list(METHODS), 'The labeling method')
    images = torch.as_tensor(images).float()
    texts = torch.as_tensor(texts).to(images)
    if images.dim() != 2 or texts.dim() != 2 or images.shape[1] != texts.shape[1] or not len(texts):
        raise InputError(
            f'Expected N x d images and K x d texts, '
            f'not {tuple(images.shape)} and {tuple(texts.shape)}.'
        )
    if not (images.isfinite().all() and texts.isfinite().all()):
        raise InputError('The features hold NaN or infinite values. Compute them in fp32.')
    images, texts = F.normalize(images, dim=1), F.normalize(texts, dim=1)
    if options.get('known') is not None:
        features, labels = (torch.as_tensor(part).to(images.device) for part in options['known'])
        are_labels_valid = _are_valid_indices(labels, len(texts))
        if features.shape != (len(labels), images.shape[1]) or not are_labels_valid:
            raise InputError('`known` must be M x d features, and M integer labels below K.')
        options['known'] = F.normalize(features.float(), dim=1), labels.long()
    if options.get('pinned') is not None:
        indices, labels = (torch.as_tensor(part).to(images.device) for part in options['pinned'])
        if (
            indices.shape != labels.shape
            or not _are_valid_indices(indices, len(images))
            or not _are_valid_indices(labels, len(texts))
        ):
            raise InputError('`pinned` must be P row indices below N, and P labels below K.')
        options['pinned'] = indices.long(), labels.long()
    if options.get('intermediate') is not None:
        features = options['intermediate'] = torch.as_tensor(options['intermediate']).to(images)
        if features.dim() != 2 or len(features) != len(images) or not features.isfinite().all():
            raise InputError('`intermediate` must have one row of finite values for each image.')
    with torch.autocast(images.device.type, enabled=False):
        return (
            METHODS[method](images, texts, **options)
            if len(images) > 1
            else compute_zero_shot_labels(images, texts)
        )
