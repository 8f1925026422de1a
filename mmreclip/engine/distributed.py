"""Losses that couple the samples of all processes."""

import torch
from mmengine.dist import all_gather, get_dist_info
from torch import Tensor


def gather_with_gradient(rows: Tensor) -> Tensor:
    """Concatenate the equally shaped `rows` of all processes, in rank order.

    Only this process's rows get a gradient. It is multiplied by the process count, so that the
    processes' averaged gradients equal those of one process with the whole batch.
    """
    rank, world_size = get_dist_info()
    shards = all_gather(rows.detach())
    shards[rank] = rows + (world_size - 1) * (rows - rows.detach())
    return torch.cat(shards)
