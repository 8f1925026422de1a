"""Grounding DINO's text encoder. mmdet's downloads weights that the checkpoint then replaces."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.language_models.bert import generate_masks_with_special_tokens_and_transfer_map
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmreclip.detection.models.glip.bert import Bert
from mmreclip.detection.models.glip.text_encoder import load_bert_files
from mmreclip.errors import InputError


@MODELS.register_module()
class GroundingTextEncoder(nn.Module):
    """Takes the arguments of mmdet's `BertModel`, and has its tensor names except the pooler's."""

    def __init__(
        self,
        name: str = 'bert-base-uncased',
        max_tokens: int = 256,
        pad_to_max: bool = True,
        use_sub_sentence_represent: bool = False,
        special_tokens_list: Sequence[str] = (),
        num_layers_of_embedded: int = 1,
        add_pooling_layer: bool = False,  # these two never change the result
        use_checkpoint: bool = False,
    ) -> None:
        super().__init__()
        if not use_sub_sentence_represent or num_layers_of_embedded != 1:
            raise InputError(
                "Grounding DINO's language_model needs use_sub_sentence_represent=True and "
                'num_layers_of_embedded=1.'
            )
        config, self.tokenizer = load_bert_files(name)
        self.max_tokens, self.pad_to_max = max_tokens, pad_to_max
        self.special_tokens = self.tokenizer.convert_tokens_to_ids(list(special_tokens_list))
        body: Any = nn.ModuleDict({'model': Bert(config)})
        body.language_dim = config.hidden_size
        self.language_backbone = nn.ModuleDict({'body': body})

    def forward(self, captions: Sequence[str]) -> dict[str, Tensor]:
        """Encode B captions, each of whose phrases attends only to itself.

        Returns:
            `embedded` (B, T, D), `masks` (B, T, T), `position_ids` and `text_token_mask` (B, T).
        """
        distinct = list(dict.fromkeys(captions))
        padding = 'max_length' if self.pad_to_max else 'longest'
        tokens = self.tokenizer(
            distinct, max_length=self.max_tokens, padding=padding, truncation=True
        ).convert_to_tensors('pt')
        masks, position_ids = generate_masks_with_special_tokens_and_transfer_map(
            tokens, self.special_tokens
        )
        device = next(self.parameters()).device
        masks, position_ids = masks.to(device), position_ids.to(device)
        bert: Any = self.get_submodule('language_backbone.body.model')
        outputs = dict(
            embedded=bert.encode_batch(tokens['input_ids'].to(device), masks, position_ids),
            masks=masks,
            position_ids=position_ids,
            text_token_mask=tokens['attention_mask'].to(device).bool(),
        )
        rows = list(map(distinct.index, captions))
        return {key: value[rows] for key, value in outputs.items()}
