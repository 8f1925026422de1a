"""AaD, POUF and the class-balanced selection against naive references."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mmreclip.methods.aad import MemoryBank, compute_aad_loss, compute_dispersion_weight
from mmreclip.methods.pouf import compute_pouf_loss
from mmreclip.methods.self_paced import select_most_confident


def draw_normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def assert_equal_with_gradient(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(each, inputs, retain_graph=True) for each in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize('neighbor_count', [1, 3, 50])
def test_aad_equals_the_sums_of_dot_products(neighbor_count):
    features = F.normalize(draw_normal(0, 12, 6), dim=1)
    features[4] = features[7]  # a duplicate is a neighbor, and the image itself is not
    stored = draw_normal(1, 12, 4).softmax(1)
    bank, indices = MemoryBank(features.clone(), stored.clone()), [7, 2, 9, 0, 5]
    logits = draw_normal(2, 5, 4).requires_grad_()
    probabilities = logits.softmax(1)
    features[2], stored[indices] = -features[2], probabilities.detach()
    stored[4] = bank.probabilities[4] = stored[7]  # the duplicates tie as others' neighbors
    expected = 0
    for row, index in enumerate(indices):
        others = sorted({*range(12)} - {index}, key=lambda j: -float(features[index] @ features[j]))
        expected -= sum(probabilities[row] @ stored[j] for j in others[:neighbor_count])
        expected += 0.3 * sum(probabilities[row] @ probabilities[m] for m in range(5) if m != row)
    bank.update(torch.tensor(indices), features[indices], probabilities)
    neighbors = bank.get_neighbor_probabilities(torch.tensor(indices), neighbor_count)
    assert_equal_with_gradient(
        compute_aad_loss(probabilities, neighbors, 0.3), expected / 5, logits
    )


def test_the_dispersion_weight_decays_from_1():
    weights = [compute_dispersion_weight(progress, 2) for progress in (0, 0.1, 1)]
    assert weights == pytest.approx([1, 1 / 4, 1 / 121])


def test_pouf_equals_both_transport_costs_less_the_mutual_information():
    similarities = (0.2 * draw_normal(0, 7, 3)).requires_grad_()
    kernel, expected = (10 * similarities).exp(), 0
    for i in range(7):
        for k in range(3):
            to_class, to_image = kernel[i, k] / kernel[i].sum(), kernel[i, k] / kernel[:, k].sum()
            marginal = sum(row[k] / row.sum() for row in kernel) / 7
            expected += (1 - similarities[i, k]) * (to_class / 7 + to_image / 3)
            expected -= 0.3 * to_class * (to_class / marginal).log() / 7
    assert_equal_with_gradient(compute_pouf_loss(similarities, 10, 0.3), expected, similarities)


def test_pouf_has_a_finite_gradient_when_probabilities_underflow():
    similarities = torch.tensor([[1.0, -1.0]] * 3, requires_grad=True)
    compute_pouf_loss(similarities, 100, 0.3).backward()
    assert similarities.grad.isfinite().all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=40), st.integers(1, 10))
def test_selection_keeps_the_most_confident_rows_of_each_class(rows, tenths):
    expected = []
    for label in range(4):
        members = [index for index, row in enumerate(rows) if row[0] == label]
        members.sort(key=lambda index: -rows[index][1])
        expected += members[: math.floor(Fraction(tenths, 10) * len(members))]
    labels, scores = torch.tensor(rows, dtype=torch.long).view(-1, 2).T
    is_selected = select_most_confident(labels, scores / 5, tenths / 10)
    assert is_selected.nonzero()[:, 0].tolist() == sorted(expected or range(len(rows)))
