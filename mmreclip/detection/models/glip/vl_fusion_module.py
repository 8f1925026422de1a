"""The network of GLIP's head: fusion and DyHead blocks, then token logits and boxes."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmcv.cnn import Scale
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmreclip.detection.models.glip.bert import BertLayer
from mmreclip.detection.models.glip.dyhead import DyHeadBlock
from mmreclip.detection.models.glip.fusion import LOGIT_LIMIT, Fusion, flatten_pyramid
from mmreclip.ops.precision import disable_autocast, upcast_to_fp32


class HeadOutputs(NamedTuple):
    """The head's output at the N anchors of all levels, always in fp32."""

    logits: Tensor  # (B, N, T)
    deltas: Tensor  # (B, N, 4)
    centerness: Tensor  # (B, N), a logit
    shapes: list[torch.Size]  # each level's height and width


class VLFusionModule(nn.Module):
    """mmdet's `VLFusionModule` under its tensor names."""

    def __init__(
        self,
        dim: int,
        level_count: int,
        bert: Any,
        block_count: int,
        early_fuse: bool,
        use_checkpoint: bool,
    ) -> None:
        super().__init__()
        self.use_checkpoint = use_checkpoint
        self.dyhead_tower = nn.ModuleList()
        for _ in range(block_count):
            if early_fuse:
                self.dyhead_tower.append(nn.ModuleDict({'b_attn': Fusion(dim, bert.hidden_size)}))
                self.dyhead_tower.append(BertLayer(bert))
            self.dyhead_tower.append(DyHeadBlock(dim))
        self.bbox_pred = nn.Conv2d(dim, 4, 1)
        self.centerness = nn.Conv2d(dim, 1, 1)
        self.dot_product_projection_text = nn.Linear(bert.hidden_size, dim)
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.bias_lang = nn.Parameter(torch.zeros(bert.hidden_size))
        self.bias0 = nn.Parameter(torch.tensor([-math.log(99)]))
        self.scales = nn.ModuleList(Scale(1.0) for _ in range(level_count))

    def forward(self, pyramid: list[Tensor], tokens: Tensor, attention_mask: Tensor) -> HeadOutputs:
        for layer in self.dyhead_tower:
            if isinstance(layer, DyHeadBlock):
                pyramid = self._run_layer(layer, pyramid)
            elif isinstance(layer, nn.ModuleDict):
                pyramid, tokens = self._run_layer(layer['b_attn'], pyramid, tokens, attention_mask)
            else:
                tokens = layer(tokens, attention_mask)
        with disable_autocast(tokens):
            return self._compute_outputs(pyramid, upcast_to_fp32(tokens))

    def _run_layer(self, layer: nn.Module, *inputs: Any) -> Any:
        if self.use_checkpoint and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    def _compute_outputs(self, pyramid: list[Tensor], tokens: Tensor) -> HeadOutputs:
        tokens = F.normalize(tokens, dim=-1)
        kernels = self.dot_product_projection_text(tokens / 2) / self.log_scale.exp()
        bias = tokens @ self.bias_lang + self.bias0
        shapes = [level.shape[2:] for level in pyramid]
        # One matmul computes all three outputs: the box layers are 1 x 1 convolutions.
        layers = (self.bbox_pred, self.centerness)
        box_kernels = torch.cat([layer.weight.flatten(1) for layer in layers]).expand(
            len(tokens), -1, -1
        )
        outputs = upcast_to_fp32(flatten_pyramid(pyramid)) @ torch.cat([kernels, box_kernels], 1).mT
        logits, deltas, centerness = outputs.split([tokens.shape[1], 4, 1], 2)
        levels = (deltas + self.bbox_pred.bias).split([math.prod(shape) for shape in shapes], 1)
        return HeadOutputs(
            (logits + bias[:, None]).clamp(-LOGIT_LIMIT, LOGIT_LIMIT),
            torch.cat([scale(level) for scale, level in zip(self.scales, levels, strict=True)], 1),
            centerness[..., 0] + self.centerness.bias,
            shapes,
        )
