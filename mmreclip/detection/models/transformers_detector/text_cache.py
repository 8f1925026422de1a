"""Encoding each prompt once."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

MAX_ENTRIES = 4096


class CachedTextEncoder(nn.Module):
    """Memoizes a frozen text encoder by the token ids of each row of the batch.

    Every other argument must be a function of the row's token ids.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self._entries: dict[tuple[int, ...], BaseModelOutputWithPooling] = {}
        self._weights_version: object = None

    def forward(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> BaseModelOutputWithPooling:
        parameters = list(self.parameters())
        if torch.compiler.is_compiling() or any(each.requires_grad for each in parameters):
            return self.encoder(input_ids, *args, **kwargs)
        version = [(each.data_ptr(), each._version) for each in parameters]
        if version != self._weights_version or len(self._entries) > MAX_ENTRIES:
            self._entries, self._weights_version = {}, version
        keys = list(map(tuple, input_ids.tolist()))
        for index, key in enumerate(keys):
            if key not in self._entries:
                # One row at a time, so that the result does not depend on the first batch.
                self._entries[key] = self.encoder(
                    *(_select_row(value, index) for value in (input_ids, *args)),
                    **{name: _select_row(value, index) for name, value in kwargs.items()},
                )
        rows = [self._entries[key] for key in keys]
        return BaseModelOutputWithPooling(
            **{name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        )


def _select_row(value: Any, index: int) -> Any:
    return value[index : index + 1] if isinstance(value, Tensor) else value
