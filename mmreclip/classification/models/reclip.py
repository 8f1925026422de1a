"""ReCLIP's two branches (Hu et al., WACV 2024) over one copy of the frozen weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from mmengine.registry import MODELS
from torch import Tensor

from mmreclip.classification.models.base import CLIPClassifier, FeatureExtractor
from mmreclip.classification.models.batch_losses import BatchLoss, BatchOutputs
from mmreclip.classification.models.tuning import (
    TEXT_MODULES,
    VISUAL_MODULES,
    TextNorms,
    TextToken,
    VisualNorms,
    VisualPrompts,
)
from mmreclip.engine.distributed import gather_with_gradient
from mmreclip.errors import InputError, check_choice, check_keys
from mmreclip.methods.pseudo_labeling.propagation import (
    compute_class_centroids,
    compute_projection_basis,
)
from mmreclip.ops.precision import disable_autocast
from mmreclip.storage.weights import hash_state_dict
from mmreclip.utils.settings import get_argument_names

VISUAL, TEXT = 'visual', 'text'


@MODELS.register_module()
class ReCLIP(CLIPClassifier):
    """Takes the arguments of `CLIPClassifier`, and these.

    ReCLIP-V scores tuned image features against class centroids, and ReCLIP-T frozen image
    features against tuned texts. Prediction averages their logits.

    Args:
        visual: what ReCLIP-V learns: 'norms' or 'prompts'. None omits that branch.
        text: what ReCLIP-T learns: 'norms' or 'token'. None omits that branch.
        visual_loss_weight: 1 in the supplement. The authors' code divides by the batch size.
        project_logits: score in the projected space, as the supplement does and the code does not.

    Attributes:
        batch_loss: replaces the branches' cross-entropies, if the method's hook sets it. It gets
            the averaged logits, and the centroids remain the frozen texts.
    """

    visual: VisualNorms | VisualPrompts  # each is set only if its branch is in `branches`
    text: TextNorms | TextToken
    batch_loss: BatchLoss | None = None

    def __init__(
        self,
        visual: str | None = 'norms',
        text: str | None = 'norms',
        visual_loss_weight: float = 1 / 64,
        project_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        check_keys(kwargs, get_argument_names(CLIPClassifier) + get_argument_names(ReCLIP), 'model')
        super().__init__(**kwargs)
        self.branches = [name for name, kind in [(VISUAL, visual), (TEXT, text)] if kind]
        if not self.branches:
            raise InputError('ReCLIP needs a branch. Set model.visual or model.text.')
        texts = self.get_frozen_vectors()
        if visual:
            check_choice(visual, list(VISUAL_MODULES), 'model.visual')
            self.visual = VISUAL_MODULES[visual](self.towers)
            self.register_buffer('centroids', texts.clone())  # so that it starts as zero-shot CLIP
        if text:
            check_choice(text, list(TEXT_MODULES), 'model.text')
            self.text = TEXT_MODULES[text](self.towers)
        self.loss_weights = {VISUAL: visual_loss_weight, TEXT: 1.0}
        self.logit_scale = self.towers.get_reclip_logit_scale()
        self.logit_bias = self.towers.get_logit_bias()
        self.project_logits = project_logits
        if project_logits:
            for branch in self.branches:
                self.register_buffer(f'{branch}_projection', torch.eye(texts.shape[1]))
        self.set_trainable(self.branches)

    def get_extractors(self) -> list[FeatureExtractor]:
        return [self._get_extractor(branch) for branch in self.branches]

    def _get_extractor(self, branch: str) -> FeatureExtractor:
        if branch == TEXT or self.visual.is_identity():
            return self.get_frozen_extractor()
        return FeatureExtractor(
            partial(self.visual, self.towers), hash_state_dict(self.visual.state_dict())
        )

    def compute_text_vectors(self, branch: str) -> Tensor:
        """Return the (K, d) class vectors from which a branch's pseudo-labels are propagated."""
        if branch == VISUAL:
            return self.get_frozen_vectors()
        encode = partial(self.text, self.towers)
        return self.compute_class_vectors(encode, prefix=self.text.caption_prefix)

    @torch.no_grad()
    def update_estimates(
        self, branch: str, features: Tensor, texts: Tensor, labels: Tensor
    ) -> None:
        """Update a branch's class centroids and projection matrix.

        Args:
            features: (N, d) unit image features of that branch.
            texts: (K, d) from `compute_text_vectors`.
            labels: (N,) that branch's pseudo-labels.
        """
        if branch == VISUAL:
            self.centroids.copy_(compute_class_centroids(features, labels, texts))
        if self.project_logits:
            basis = compute_projection_basis(texts)
            self.get_buffer(f'{branch}_projection').copy_(basis @ basis.T)

    def _build_branch_head(self, branch: str) -> Callable[[Tensor], Tensor]:
        vectors = self.centroids if branch == VISUAL else self.compute_text_vectors(branch)

        def project_features(features: Tensor) -> Tensor:
            if not self.project_logits:
                return features
            return F.normalize(features @ self.get_buffer(f'{branch}_projection'), dim=1)

        def compute_logits(features: Tensor) -> Tensor:
            with disable_autocast(features):
                scaled = self.logit_scale * project_features(features)
                return scaled @ project_features(vectors).T + self.logit_bias

        return compute_logits

    def build_head(self) -> Callable[..., Tensor]:
        heads = [self._build_branch_head(branch) for branch in self.branches]
        return lambda *features: torch.stack(
            [head(each) for head, each in zip(heads, features, strict=True)]
        ).mean(0)

    def compute_batch_outputs(self, indices: Tensor, features: list[Tensor]) -> BatchOutputs:
        """Return `batch_loss`'s input, from (B,) indices and each branch's (B, d) features."""
        similarities = (self.build_head()(*features) - self.logit_bias) / self.logit_scale
        return BatchOutputs(indices, features[0].detach(), similarities, self.logit_scale)

    def _encode_batch(self, branch: str, inputs: Tensor | None, frozen: Tensor) -> Tensor:
        return self.visual(self.towers, inputs) if branch == VISUAL else frozen

    def forward(self, *args: Any, indices: Tensor | None = None, **kwargs: Any) -> Any:
        """See `CLIPClassifier.forward`. `indices`, (N,), locates a training batch in the target."""
        if not self.batch_loss or indices is None:
            return super().forward(*args, **kwargs)
        inputs, frozen = kwargs['inputs'], kwargs['frozen']
        features = [self._encode_batch(branch, inputs, frozen) for branch in self.branches]
        *columns, scale = self.compute_batch_outputs(indices, features)
        with disable_autocast(frozen):
            outputs = BatchOutputs._make([*map(gather_with_gradient, columns), scale])
            return dict(loss=self.batch_loss.compute_loss(outputs))

    def loss(self, inputs: Tensor | None, frozen: Tensor, labels: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """Return each branch's cross-entropy on the N samples on which both agree. N may be 0.

        Args:
            inputs: (N, 3, H, W) pixels, or None if N is 0 or there is no visual branch.
            frozen: (N, d) features of the base model.
            labels: (N,) pseudo-labels.
        """
        sample_count = frozen.new_tensor(float(len(labels)))
        all_reduce(sample_count, 'mean')
        losses = {}
        for branch in self.branches:
            if not len(labels):  # every process must still produce a gradient
                losses[f'loss_{branch}'] = 0 * next(self.get_submodule(branch).parameters()).sum()
                continue
            logits = self._build_branch_head(branch)(self._encode_batch(branch, inputs, frozen))
            loss = F.cross_entropy(logits, labels, reduction='sum')
            losses[f'loss_{branch}'] = self.loss_weights[branch] * loss / sample_count
        return losses
