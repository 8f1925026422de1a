import json
import runpy
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import mmreclip
from mmreclip.methods.contrastive import compute_contrastive_loss
from mmreclip.methods.pseudo_labeling import propagation
from mmreclip.methods.pseudo_labeling.api import METHODS
from mmreclip.methods.pseudo_labeling.propagation import (
    compute_class_centroids,
    compute_projection_basis,
    propagate_labels,
)
from tests.paths import SHARED, needs_shared


def generate_clusters(classes, per_class, dim=32, noise=0.1, seed=0):
    """Images around their texts. As in CLIP, all features share one strong direction."""
    generator = torch.Generator().manual_seed(seed)
    texts = F.normalize(torch.randn(classes, dim, generator=generator), dim=1) + dim**-0.5
    labels = torch.arange(classes).repeat(per_class)
    images = texts[labels] + noise * torch.randn(len(labels), dim, generator=generator)
    return F.normalize(images, dim=1), F.normalize(texts, dim=1), labels


def test_propagation_equals_the_dense_graph_solved_exactly(monkeypatch):
    monkeypatch.setattr(propagation, 'CLASS_BLOCK_SIZE', 2)
    images, texts, _ = (part.double() for part in generate_clusters(5, 12, noise=0.3))
    basis = torch.linalg.svd(texts.T).U[:, 1:5]
    nodes = F.normalize(torch.cat([texts, images]) @ basis @ basis.T, dim=1)
    weights = torch.zeros(65, 65).double()
    for row, cosines in enumerate(nodes @ nodes.T):
        for column in cosines.argsort(descending=True)[1:8]:
            weights[row, column] = (1 + cosines[column]) / 2
    weights = (weights + weights.T) / 2
    scale = weights.sum(1).rsqrt().diag()
    exact = torch.linalg.inv(torch.eye(65) - 0.99 * scale @ weights @ scale)[5:, :5]
    actual = propagate_labels(images, texts, neighbours=7, steps=200)
    torch.testing.assert_close(actual, exact / exact.sum(1, keepdim=True), atol=1e-5, rtol=0)


def test_duplicate_names_add_no_direction_and_two_classes_keep_a_plane():
    _, texts, _ = generate_clusters(6, 1)
    assert compute_projection_basis(texts[[0, 1, 2, 3, 3, 0]]).shape[1] == 3
    assert compute_projection_basis(texts[:2]).shape[1] == 2


def test_an_image_that_no_label_reaches_keeps_its_zero_shot_class():
    texts = F.normalize(torch.eye(4) + 1, dim=1)
    isolated = F.normalize(torch.tensor([[0.0, 0.5, 0.6, 1.0]]) + 1e-3 * torch.eye(4), dim=1)
    near_texts = F.normalize(texts.repeat(3, 1) + 1e-3 * torch.arange(12)[:, None], dim=1)
    assert (
        propagate_labels(torch.cat([isolated, near_texts]), texts, neighbours=3)[:4]
        .argmax(1)
        .tolist()
        == [3] * 4
    )


def test_an_empty_class_keeps_its_text_as_centroid():
    features = torch.tensor([[1.0, 0], [0, 1]])
    centroids = compute_class_centroids(
        features, torch.tensor([1, 1]), torch.tensor([[0.6, 0.8], [1, 0]])
    )
    torch.testing.assert_close(centroids, torch.tensor([[0.6, 0.8], [0.5**0.5, 0.5**0.5]]))


@given(
    method=st.sampled_from(list(METHODS)),
    rows=st.lists(st.integers(0, 9), max_size=12),
    classes=st.lists(st.integers(0, 4), min_size=1, max_size=6),
)
def test_any_input_gives_probabilities(method, rows, classes):
    """Covers no image, one image, repeated images, one class, repeated and absent classes."""
    images, texts, _ = generate_clusters(5, 2)
    result = mmreclip.pseudo_label(images[rows].numpy(), texts[classes].half(), method)
    assert result.shape == (len(rows), len(classes))
    assert (result >= 0).all()
    torch.testing.assert_close(result.sum(1), torch.ones(len(rows)))


@pytest.mark.parametrize('method', ['robust', 'reclip', 'transclip', 'stata'])
@pytest.mark.parametrize(('classes', 'per_class'), [(2, 40), (1000, 3)])
def test_separated_clusters_are_labeled_with_few_and_many_classes(
    method, classes, per_class, device
):
    images, texts, labels = generate_clusters(classes, per_class, dim=64, noise=0.03)
    options = dict(neighbours=3) if method == 'reclip' and classes > 2 else {}
    actual = mmreclip.pseudo_label(images.to(device), texts, method, **options).argmax(1).cpu()
    assert (actual == labels).float().mean() > 0.98


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ((np.ones((3, 4)), np.ones((2, 5))), r'\(3, 4\) and \(2, 5\)'),
        ((np.full((3, 4), np.nan), np.ones((2, 4))), 'NaN'),
        ((np.ones((3, 4)), np.ones((2, 4)), 'stat'), "Did you mean 'stata'"),
    ],
)
def test_bad_features_are_refused(arguments, message):
    with pytest.raises(mmreclip.InputError, match=message):
        mmreclip.pseudo_label(*arguments)


@needs_shared
@pytest.mark.parametrize(
    ('method', 'expected'),
    [
        ('reclip', [91.8, 78.9, 83.9]),
        ('transclip', [95.1, 91.6, 69.0]),
        ('stata', [94.8, 89.2, 87.0]),
        ('robust', [97.7, 92.4, 89.0]),
    ],
)
def test_real_clip_features_give_the_reference_accuracy(method, expected, monkeypatch, capsys):
    files = map(str, (SHARED / 'data/whurs19').glob('*.npz'))
    monkeypatch.setattr(sys, 'argv', ['score', '--method', method, *files])
    runpy.run_path(str(SHARED / 'tools/score_pseudo_labels.py'), run_name='__main__')
    scores = json.loads(capsys.readouterr().out)
    assert [entry['ours'] for entry in scores.values()] == pytest.approx(expected, abs=0.5)


def test_the_contrastive_loss_is_equation_4_with_equal_captions_as_positives():
    images, texts, _ = generate_clusters(3, 2, noise=1.0)
    captions = torch.tensor([0, 1, 2, 0, 0, 2])
    logits, total = 7 * images @ texts[captions].T, 0
    for i in range(6):
        positives = [j for j in range(6) if captions[j] == captions[i]]
        for j in positives:
            total -= (logits[i, j].exp() / logits[i].exp().sum()).log() / len(positives)
            total -= (logits[j, i].exp() / logits[:, i].exp().sum()).log() / len(positives)
    torch.testing.assert_close(
        compute_contrastive_loss(images, texts[captions], captions, 7), total / 12
    )
