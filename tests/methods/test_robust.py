import pytest
import torch
import torch.nn.functional as F

import mmreclip
from mmreclip.methods.pseudo_labeling import corrections, discriminant, robust
from tests.methods.test_labelers import generate_clusters


def test_distances_are_from_means_that_leave_the_image_out():
    torch.manual_seed(0)
    images, z = torch.randn(7, 3).double(), torch.rand(7, 4).double().softmax(1)
    expected = torch.empty_like(z)
    for row, image in enumerate(images):
        others = torch.arange(7) != row
        means = (
            z[others].T @ images[others] / (z[others].sum(0) + discriminant.PSEUDO_COUNT)[:, None]
        )
        expected[row] = (image - means).square().sum(1)
    torch.testing.assert_close(
        discriminant._compute_leave_one_out_distances(images, z.T @ images, z.sum(0), z), expected
    )


def compute_accuracy(images, texts, labels, **options):
    return (mmreclip.pseudo_label(images, texts, **options).argmax(1) == labels).float().mean()


@pytest.mark.parametrize('sizes', [[30] * 12, [60, 40, 30, 20] + [6] * 8, [60] * 3 + [0] * 9])
def test_robust_labels_improve_on_noisy_texts_under_any_class_distribution(sizes):
    images, texts, labels = generate_clusters(12, 60, noise=0.14)
    noisy_texts = texts + 0.3 * torch.randn(texts.shape, generator=torch.Generator().manual_seed(1))
    kept = torch.arange(len(labels)) // 12 < torch.tensor(sizes)[labels]
    problem = images[kept], noisy_texts, labels[kept]
    assert compute_accuracy(*problem) > compute_accuracy(*problem, method='zero_shot') + 0.05


def test_known_images_correct_two_texts_that_are_confused():
    images, confused, labels = generate_swapped_problem()
    problem = images[:600], confused, labels[:600]
    assert compute_accuracy(*problem) < 0.6
    assert compute_accuracy(*problem, known=(images[600:], labels[600:])) > 0.95
    with pytest.raises(mmreclip.InputError, match='labels below K'):
        compute_accuracy(*problem, known=(images[600:], labels[600:] + 1))


def generate_swapped_problem():
    """Classes 0 and 1 have each other's text."""
    images, texts, labels = generate_clusters(4, 300)
    return images, F.normalize(texts + 1.3 * texts[[1, 0, 2, 3]], dim=1), labels


def test_two_pinned_labels_rename_two_clusters():
    images, texts, labels = problem = generate_swapped_problem()
    assert compute_accuracy(*problem) < 0.6
    assert compute_accuracy(*problem, pinned=([0, 1], labels[:2])) > 0.95
    probabilities = mmreclip.pseudo_label(images, texts, pinned=([2], [0]))
    assert probabilities[2].tolist() == [1, 0, 0, 0]


def test_many_pinned_labels_of_one_class_do_not_attract_the_other_classes():
    problem = generate_clusters(4, 40, noise=0.14)
    indices = (problem[2] == 0).nonzero()[:12, 0]
    pinned = indices, problem[2][indices]
    assert compute_accuracy(*problem, pinned=pinned) >= compute_accuracy(*problem)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(pinned=([160], [0])), 'indices below N'),
        (dict(pinned=([0], [4])), 'labels below K'),
        (dict(intermediate=torch.zeros(3, 2)), 'one row of finite values'),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(mmreclip.InputError, match=message):
        compute_accuracy(*generate_clusters(4, 40), **options)


def test_intermediate_features_are_used_only_if_they_cluster_better():
    images, texts, labels = problem = generate_clusters(4, 100, noise=0.45)
    noise = torch.randn(len(labels), 16, generator=torch.Generator().manual_seed(0))
    informative = noise + 6 * F.one_hot(labels, 16)
    assert compute_accuracy(*problem, intermediate=informative) > compute_accuracy(*problem) + 0.1
    images, texts, _ = generate_clusters(4, 100)
    assert torch.equal(
        mmreclip.pseudo_label(images, texts, intermediate=noise),
        mmreclip.pseudo_label(images, texts),
    )


def test_a_few_images_cannot_overturn_a_clear_zero_shot_prediction():
    images, texts, _ = generate_clusters(6, 2, noise=0.3)
    logits = 100 * F.normalize(images) @ F.normalize(texts).T
    is_clear = logits.topk(2).values.diff()[:, 0] < -3
    assert is_clear.sum() > 6
    predictions = mmreclip.pseudo_label(images, texts).argmax(1)
    assert torch.equal(predictions[is_clear], logits.argmax(1)[is_clear])


@pytest.mark.parametrize('limit', [0.01, 1, 50])
def test_a_certain_cluster_overturns_exactly_the_stated_margin(limit):
    logits = robust._convert_to_bounded_logits(torch.tensor([0.0, 1.0]), limit)
    assert float(logits.diff()) == pytest.approx(limit, rel=1e-3)


def test_two_names_that_the_texts_cannot_separate_get_low_scores():
    images, texts, labels = generate_clusters(4, 100)
    texts[:2] = texts[:2].mean(0) + 1e-3 * texts[:2]
    scores = mmreclip.pseudo_label(images, texts).amax(1)
    assert scores[labels < 2].mean() < 0.6
    assert scores[labels >= 2].mean() > 0.9


def test_size_offsets_converge_to_their_fixed_point():
    logits = torch.randn(200, 5, generator=torch.Generator().manual_seed(0)) + torch.arange(5)
    offsets = torch.zeros(5)
    for _ in range(10):
        offsets = discriminant._update_size_offsets(logits.clone(), offsets, 3.0)
    sizes = (logits + offsets).softmax(1).sum(0)
    torch.testing.assert_close(offsets, -3 * (sizes / sizes.mean()).log(), atol=0.01, rtol=0)


def test_corrections_equal_a_naive_gaussian_process():
    generator = torch.Generator().manual_seed(0)
    features, z = torch.randn(2, 9, 3, generator=generator)
    z, indices, labels = z.softmax(1), torch.tensor([1, 4]), torch.tensor([2, 0])
    distances = 1 - F.cosine_similarity(features[:, None], features[indices], dim=2)
    kernel = (-distances / corrections.LENGTH_SCALE).exp()
    inverse = (kernel[indices] + corrections.NOISE_VARIANCE * torch.eye(2)).inverse()
    torch.testing.assert_close(
        corrections.interpolate_corrections(features, z, indices, labels),
        kernel @ inverse @ (torch.eye(3)[labels] - z[indices]),
    )
