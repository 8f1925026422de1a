"""What differs between the supported architectures: inputs, scores, loss and adapter sites."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from mmreclip.detection.models.transformers_detector.losses import compute_focal_set_loss
from mmreclip.detection.models.transformers_detector.text_cache import CachedTextEncoder
from mmreclip.errors import InputError

# The probability of this logit is 0 in fp32, and unlike -inf it gives no NaN in a loss.
MASKED_LOGIT = -1e4

Prompt = tuple[str, ...]  # one phrase for each class, in label order
Target = dict[str, Tensor]  # `class_labels` (N,) and `boxes` (N, 4), as in `QueryOutputs`


class QueryOutputs(NamedTuple):
    logits: Tensor  # (B, Q, C). C counts classes, DETR's background or Grounding DINO's tokens
    boxes: Tensor  # (B, Q, 4): cx, cy, w, h from 0 to 1
    text_inputs: dict[str, Tensor]


class ScaledAdapterSite(nn.Module):
    """Runs `module`, and multiplies the residual of an adapter on the child `site` by `scale`."""

    def __init__(self, module: nn.Module, scale: float) -> None:
        super().__init__()
        self.module, self.site, self.scale = module, nn.Identity(), scale

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.module(inputs)
        return features + self.scale * (self.site(features) - features)


class Family:
    """Runs one architecture. Module names are relative to the transformers model.

    The defaults are those of a closed head with a sigmoid for each class.
    """

    model_class_name: ClassVar[str]
    processor_class_name: ClassVar[str]
    backbone_name: ClassVar[str] = 'model.backbone'
    adapts_backbone: ClassVar[bool] = True
    score_scale: ClassVar[float] = 1.0  # of a confident box, relative to most detectors
    has_text: ClassVar[bool] = False
    # With a mask, boxes are relative to the image. Without, they are relative to the padded batch.
    has_pixel_mask: ClassVar[bool] = False
    size_divisor = 1
    min_pixel_count = 0  # of an input from whose positions the model selects its queries

    def __init__(self, model: PreTrainedModel, directory: Path) -> None:
        """Prepare `model`, which was loaded from `directory`, in place."""
        self.config = model.config
        self.loss_config = copy.deepcopy(model.config)
        self.loss_config.auxiliary_loss = False  # only the last decoder layer is supervised

    def list_image_sites(self) -> list[tuple[str, int, int]]:
        """Return (module name, channel count, channel axis) for each level of image features."""
        raise NotImplementedError

    def list_text_sites(self) -> list[tuple[str, int]]:
        """Return (module name, channel count) for the text features."""
        return []

    def tokenize(self, prompts: Sequence[Prompt]) -> dict[str, Tensor]:
        """Return the model's text arguments for a batch."""
        raise NotImplementedError

    def run_model(self, model: nn.Module, **inputs: Tensor) -> Any:
        return model(**inputs)

    def compute_scores(self, outputs: QueryOutputs) -> Tensor:
        """Return the (B, Q, class count) probabilities."""
        return outputs.logits.sigmoid()

    def mask_logits(self, logits: Tensor, is_masked: Tensor) -> Tensor:
        """Exclude the (query, class) pairs of the broadcast mask `is_masked` from the loss."""
        return logits.masked_fill(is_masked, MASKED_LOGIT)

    def compute_loss(
        self, model: PreTrainedModel, outputs: QueryOutputs, targets: list[Target]
    ) -> Tensor:
        logits, boxes, _ = outputs
        return model.loss_function(logits, targets, logits.device, boxes, self.loss_config)[0]


class DETR(Family):
    """A softmax over the classes and a last, background column."""

    model_class_name = 'DetrForObjectDetection'
    processor_class_name = 'DetrImageProcessor'
    has_pixel_mask = True

    def list_image_sites(self) -> list[tuple[str, int, int]]:
        return [('model.input_projection', self.config.d_model, 1)]

    def compute_scores(self, outputs: QueryOutputs) -> Tensor:
        return outputs.logits.softmax(-1)[..., :-1]

    def mask_logits(self, logits: Tensor, is_masked: Tensor) -> Tensor:
        """Move the masked classes' probability to the background, so that neither is favored."""
        class_logits, background_logit = logits[..., :-1], logits[..., -1:]
        moved_logits = super().mask_logits(class_logits, ~is_masked)
        background_logit = torch.cat([moved_logits, background_logit], -1).logsumexp(-1, True)
        return torch.cat([super().mask_logits(class_logits, is_masked), background_logit], -1)


class RTDETR(Family):
    model_class_name = 'RTDetrForObjectDetection'
    processor_class_name = 'RTDetrImageProcessor'

    def __init__(self, model: PreTrainedModel, directory: Path) -> None:
        super().__init__(model, directory)
        self.size_divisor = max(self.config.feat_strides)
        self.min_pixel_count = self.config.num_queries * min(self.config.feat_strides) ** 2
        self.config.anchor_image_size = None  # computes the anchors for each input size

    def list_image_sites(self) -> list[tuple[str, int, int]]:
        levels = range(self.config.num_feature_levels)
        return [(f'model.decoder_input_proj.{level}', self.config.d_model, 1) for level in levels]


class DFINE(RTDETR):
    model_class_name = 'DFineForObjectDetection'


class OpenVocabularyFamily(Family):
    has_text = True

    def __init__(self, model: PreTrainedModel, directory: Path) -> None:
        super().__init__(model, directory)
        # Without these files transformers builds a tokenizer with an empty vocabulary.
        if not any([*directory.glob('vocab.*'), *directory.glob('tokenizer.json')]):
            raise InputError(f'{directory} has no tokenizer. Save it there with save_pretrained.')
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            directory, local_files_only=True, trust_remote_code=False
        )

    def encode_texts(self, texts: Sequence[str], max_length: int) -> list[list[int]]:
        """Return each text's token ids, refusing one that the model would truncate."""
        rows = self.tokenizer(list(texts), verbose=False).input_ids
        for text, row in zip(texts, rows, strict=True):
            if len(row) > max_length:
                raise InputError(
                    f'The prompt {text[:80]!r} has {len(row)} tokens, and the model reads at most '
                    f'{max_length}. Shorten model.classes or model.wording.'
                )
        return rows


class OWLViT(OpenVocabularyFamily):
    """One query for each patch, and one text sequence for each class."""

    model_class_name = 'OwlViTForObjectDetection'
    processor_class_name = 'OwlViTImageProcessor'
    backbone_name = 'owlvit.vision_model'
    # Its logits are magnified cosines of the adapted features. At a scale of 1, one step at the
    # recipe's learning rate moves them by over 2, and the loss on held-out images diverges.
    ADAPTER_SCALE = 0.03
    adapts_backbone = False  # for the same reason
    score_scale = 0.2

    def __init__(self, model: PreTrainedModel, directory: Path) -> None:
        super().__init__(model, directory)
        self.size_divisor = self.config.vision_config.patch_size
        model.owlvit.text_model = CachedTextEncoder(model.owlvit.text_model)
        for name in ('layer_norm', 'owlvit.text_projection'):
            site = ScaledAdapterSite(model.get_submodule(name), self.ADAPTER_SCALE)
            model.set_submodule(name, site)

    def list_image_sites(self) -> list[tuple[str, int, int]]:
        return [('layer_norm.site', self.config.vision_config.hidden_size, -1)]

    def list_text_sites(self) -> list[tuple[str, int]]:
        return [('owlvit.text_projection.site', self.config.projection_dim)]

    def tokenize(self, prompts: Sequence[Prompt]) -> dict[str, Tensor]:
        max_length = self.config.text_config.max_position_embeddings
        # The encoder is causal, so padding needs no mask. A row of zeros is an absent class.
        input_ids = torch.zeros(len(prompts), max(map(len, prompts)), max_length, dtype=torch.long)
        for image_index, prompt in enumerate(prompts):
            for label, row in enumerate(self.encode_texts(prompt, max_length)):
                input_ids[image_index, label, : len(row)] = torch.tensor(row)
        return dict(input_ids=input_ids.flatten(0, 1))

    def run_model(self, model: nn.Module, **inputs: Tensor) -> Any:
        return model(**inputs, interpolate_pos_encoding=True)

    def compute_loss(
        self, model: PreTrainedModel, outputs: QueryOutputs, targets: list[Target]
    ) -> Tensor:
        return compute_focal_set_loss(outputs.logits, outputs.boxes, targets)


class GroundingDINO(OpenVocabularyFamily):
    """One text sequence for all classes. A class's score is the mean over its tokens."""

    model_class_name = 'GroundingDinoForObjectDetection'
    processor_class_name = 'GroundingDinoImageProcessor'
    has_pixel_mask = True
    FINEST_STRIDE = 8

    def __init__(self, model: PreTrainedModel, directory: Path) -> None:
        super().__init__(model, directory)
        self.loss_config.two_stage = False
        self.min_pixel_count = self.config.num_queries * self.FINEST_STRIDE**2
        model.model.text_backbone = CachedTextEncoder(model.model.text_backbone)

    def list_image_sites(self) -> list[tuple[str, int, int]]:
        levels = range(self.config.num_feature_levels)
        return [(f'model.input_proj_vision.{level}', self.config.d_model, 1) for level in levels]

    def list_text_sites(self) -> list[tuple[str, int]]:
        return [('model.text_projection', self.config.d_model)]

    def tokenize(self, prompts: Sequence[Prompt]) -> dict[str, Tensor]:
        # The model splits the text into phrases at '.' and '?'.
        phrases = [[re.sub('[.?]', ' ', each).strip() for each in prompt] for prompt in prompts]
        if not all(map(all, phrases)):
            raise InputError(f'A class has no word in the prompts {prompts}. Set model.wording.')
        texts = [f'{". ".join(each).lower()}.' for each in phrases]
        rows = [torch.tensor(row) for row in self.encode_texts(texts, self.config.max_text_len)]
        return dict(
            input_ids=pad_sequence(rows, batch_first=True),
            attention_mask=pad_sequence(list(map(torch.ones_like, rows)), batch_first=True),
        )

    def compute_scores(self, outputs: QueryOutputs) -> Tensor:
        label_maps = pad_sequence(self._build_label_maps(outputs), batch_first=True).float()
        return outputs.logits.sigmoid() @ (label_maps / label_maps.sum(-1, True).clamp(min=1)).mT

    def compute_loss(
        self, model: PreTrainedModel, outputs: QueryOutputs, targets: list[Target]
    ) -> Tensor:
        # One image at a time: in a batch, transformers gives later images the second one's tokens.
        losses, box_counts = [], [len(target['boxes']) for target in targets]
        for index, label_map in enumerate(self._build_label_maps(outputs)):
            logits, boxes = outputs.logits[index, None], outputs.boxes[index, None]
            arguments = logits, [targets[index]], logits.device, boxes, self.loss_config
            loss = model.loss_function(*arguments, (label_map,), logits.isfinite())[0]
            losses.append(loss * max(box_counts[index], 1))
        return torch.stack(losses).sum() / max(sum(box_counts), 1)

    def _build_label_maps(self, outputs: QueryOutputs) -> list[Tensor]:
        """Return each image's (class count, token count) matrix, with 1 at a class's tokens."""
        modeling = transformers.models.grounding_dino.modeling_grounding_dino
        return list(modeling.build_label_maps(outputs.logits, outputs.text_inputs['input_ids']))


FAMILIES: dict[str, type[Family]] = {
    'detr': DETR,
    'rt_detr': RTDETR,
    'd_fine': DFINE,
    'owlvit': OWLViT,
    'grounding-dino': GroundingDINO,
}


def get_family_class(model_type: str, name: str) -> type[Family]:
    if model_type not in FAMILIES:
        raise InputError(
            f'{name} has model_type={model_type!r}, which is not a supported detector. The '
            f'supported types are {", ".join(FAMILIES)}.'
        )
    return FAMILIES[model_type]
