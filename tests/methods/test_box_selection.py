import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.methods.box_selection import compute_uncertainty, select_uncertain_images
from mmreclip.methods.kmeans import cluster_points


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.data())
def test_no_cluster_is_empty_even_among_duplicates(values, data):
    count = data.draw(st.integers(1, len(values)))
    points = torch.tensor(values).float()[:, None]
    clusters, distances = cluster_points(points, count)
    assert set(clusters.tolist()) == set(range(count))
    means = torch.stack([points[clusters == cluster].mean() for cluster in clusters])
    assert torch.allclose(distances, (points[:, 0] - means).abs())


def test_separate_groups_become_the_clusters():
    groups = torch.tensor([0] * 50 + [1] * 5 + [2] * 2)
    noise = torch.randn(len(groups), 3, generator=torch.Generator().manual_seed(0))
    clusters, _ = cluster_points(100 * torch.eye(3)[groups] + noise, 3)
    assert len({*zip(groups.tolist(), clusters.tolist(), strict=True)}) == 3


def test_uncertainty_counts_the_boxes_near_the_threshold():
    scores, labels = torch.tensor([1.0, 1.2, 0.8, 0.3, 2.0]), torch.tensor([0, 1, 1, 0, 0])
    uncertainty = compute_uncertainty(scores, labels, torch.tensor([0.05, 0.5, 0.5, 0.2, 0.2]), 2)
    assert (uncertainty * 2**0.5).tolist() == pytest.approx([1, 0, 0, 0, 0, 1])


def test_a_rare_class_is_chosen_before_more_of_a_common_one():
    uncertainty = torch.tensor([[3.0, 0], [2.9, 0], [0, 1], [0, 0]])
    assert select_uncertain_images(torch.eye(4), uncertainty, 4).tolist() == [0, 2, 1, 3]


def test_only_one_of_several_similar_frames_is_chosen():
    descriptors = torch.tensor([[0.0], [0.01], [0.02], [5], [5.01]])
    uncertainty = torch.tensor([[8.0], [9], [8], [0], [1]])
    assert select_uncertain_images(descriptors, uncertainty, 2).tolist() == [1, 4]
