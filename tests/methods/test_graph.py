import torch

from mmreclip.methods.pseudo_labeling import graph
from tests.methods.test_labelers import generate_clusters


def test_neighbors_equal_a_dense_search_across_blocks(monkeypatch):
    monkeypatch.setattr(graph, 'CELL_SIZE', 16)
    monkeypatch.setattr(graph, 'BLOCK_SIZE', 1)
    images = generate_clusters(10, 60)[0].double()
    exact = (images @ images.T).fill_diagonal_(-2).topk(5)
    cosines, indices = graph.find_nearest_neighbors(images, 5)
    assert torch.equal(indices, exact.indices)
    torch.testing.assert_close(cosines, exact.values)


def test_approximate_neighbors_have_high_recall_with_a_tenth_of_the_cells(monkeypatch):
    images = generate_clusters(40, 50)[0]
    exact = graph.find_nearest_neighbors(images, 5)[1]
    for name, value in dict(MAX_EXACT_ROWS=0, CELL_SIZE=32, NUM_PROBES=6).items():
        monkeypatch.setattr(graph, name, value)
    actual = graph.find_nearest_neighbors(images, 5)[1]
    assert (actual[:, None] == exact[..., None]).any(2).float().mean() > 0.95


def test_smoothing_equals_its_dense_formula(monkeypatch):
    monkeypatch.setattr(graph, 'BLOCK_SIZE', 1)
    images, texts, _ = generate_clusters(6, 100, noise=0.4)
    edges, unary_logits = (
        graph.symmetrize_graph(*graph.find_nearest_neighbors(images, 3)),
        images @ texts.T,
    )
    z = expected = unary_logits.softmax(1)
    for _ in range(3):
        expected = (unary_logits + edges.to_dense() @ expected).softmax(1)
    torch.testing.assert_close(
        graph.smooth_labels(unary_logits, edges, z, z.clone(), 3)[0], expected
    )
