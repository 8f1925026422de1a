"""Sparse nearest-neighbor graphs over unit vectors."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from mmreclip.ops.matmul import linear

BLOCK_SIZE = 2**22  # elements of a temporary tensor, which should fit in the cache
MAX_EXACT_ROWS = 65_536  # with more rows, the search uses an inverted file
CELL_SIZE = 1024  # the mean row count of a cell of the inverted file
NUM_PROBES = 16  # cells searched per query
NUM_NEIGHBORS = 4


def iterate_row_blocks(row_count: int, width: int) -> list[slice]:
    """Split the rows of a (row_count, width) matrix into blocks of about `BLOCK_SIZE` elements."""
    step = max(256, BLOCK_SIZE // width)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def find_nearest_neighbors(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the cosines and indices, both (N, k), of each row's most similar other rows."""
    k = min(k, len(x) - 1)
    all_rows = torch.arange(len(x), device=x.device)
    cosines, indices = x.new_full((len(x), k), -torch.inf), all_rows.new_zeros(len(x), k)
    if len(x) > MAX_EXACT_ROWS:
        searches = _build_inverted_file(x)
    else:
        searches = [(all_rows, members) for members in all_rows.split(8 * CELL_SIZE)]
    for queries, members in searches:
        keys = x[members]
        for block in iterate_row_blocks(len(queries), len(members)):
            rows = queries[block]
            best = linear(x[rows], keys).topk(min(k + 1, len(members)))
            candidates = members[best.indices]
            candidate_cosines = best.values.masked_fill(candidates == rows[:, None], -torch.inf)
            cosines[rows], kept = torch.cat([cosines[rows], candidate_cosines], 1).topk(k)
            indices[rows] = torch.cat([indices[rows], candidates], 1).gather(1, kept)
    return cosines.clamp(min=-1), indices


def _build_inverted_file(x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Cluster the rows, and return each cell's queries and members: an inverted file."""
    cell_count = len(x) // CELL_SIZE
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    # Without centering, most rows fall into a few cells along their common direction.
    mean = x.mean(0)
    sample = x[order[: 64 * cell_count].to(x.device)] - mean
    centers = F.normalize(sample[:cell_count], dim=1)
    for _ in range(8):
        closest = linear(sample, centers).argmax(1)
        centers = F.normalize(centers.index_add(0, closest, sample), dim=1)
    blocks = iterate_row_blocks(len(x), cell_count)
    scores = (linear(x[rows], centers, -centers @ mean) for rows in blocks)
    probed = torch.cat(
        [block_scores.topk(min(NUM_PROBES, cell_count)).indices for block_scores in scores]
    )

    def group_rows_by_cell(cell_indices: Tensor) -> tuple[Tensor, ...]:
        rows = cell_indices.flatten().argsort(stable=True) // cell_indices.shape[1]
        return rows.split(cell_indices.flatten().bincount(minlength=cell_count).tolist())

    pairs = zip(group_rows_by_cell(probed), group_rows_by_cell(probed[:, :1]), strict=True)
    return [(queries, members) for queries, members in pairs if len(members)]


def symmetrize_graph(weights: Tensor, neighbors: Tensor, normalize: bool = False) -> Tensor:
    """Return the sparse W + W^T of (N, k) edges or, with `normalize`, D^-1/2 (W + W^T) D^-1/2."""
    size, k = weights.shape
    sources = torch.arange(size, device=weights.device).repeat_interleave(k)
    edges = torch.stack([sources, neighbors.flatten()])
    edges, values = torch.cat([edges, edges.flip(0)], 1), weights.flatten().repeat(2)
    if normalize:
        degree = weights.new_zeros(size).index_add_(0, edges[0], values)
        values = values * degree.clamp(min=1e-12).rsqrt()[edges].prod(0)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # torch calls the format beta
        return torch.sparse_coo_tensor(edges, values, (size, size)).coalesce().to_sparse_csr()


def build_neighbor_graph(x: Tensor) -> Tensor:
    """Return the normalized graph of each (N, d) unit row's `NUM_NEIGHBORS` nearest rows."""
    cosines, indices = find_nearest_neighbors(x, NUM_NEIGHBORS)
    return symmetrize_graph(torch.ones_like(cosines), indices, normalize=True)


def compute_edge_agreement(graph: Tensor, labels: Tensor) -> float:
    """Return the fraction of the edge weight that joins two nodes with equal (N,) `labels`."""
    is_equal = labels.repeat_interleave(graph.crow_indices().diff()) == labels[graph.col_indices()]
    return float(graph.values()[is_equal].sum() / graph.values().sum())


def diffuse_labels(graph: Tensor, values: Tensor, rows: slice = slice(None)) -> Tensor:
    """Equal `(graph @ values)[rows]`, several times as fast as torch's sparse product on a CPU."""
    start, stop, _ = rows.indices(len(graph))
    starts = graph.crow_indices()[start : stop + 1]
    edges = slice(int(starts[0]), int(starts[-1]))
    return F.embedding_bag(
        graph.col_indices()[edges],
        values,
        starts[:-1] - starts[0],
        mode='sum',
        per_sample_weights=graph.values()[edges],
    )


def smooth_labels(
    unary_logits: Tensor, graph: Tensor, z: Tensor, buffer: Tensor, step_count: int
) -> tuple[Tensor, Tensor]:
    """Repeat `z = softmax(unary_logits + graph @ z)`, alternating between `z` and `buffer`.

    `graph` is a sparse (N, N) matrix, and the other tensors are (N, K).

    Returns:
        The result and the free buffer, which the caller reuses to avoid large allocations.
    """
    for _ in range(step_count):
        for rows in iterate_row_blocks(*z.shape):
            buffer[rows] = normalize_scores(diffuse_labels(graph, z, rows).add_(unary_logits[rows]))
        z, buffer = buffer, z
    return z, buffer


def normalize_scores(logits: Tensor) -> Tensor:
    """Return the softmax of (N, K) `logits`, which are overwritten. Clamping avoids denormals."""
    return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-40).softmax(1)
