"""What the engine expects of a model, and the freezing that both tasks share."""

import os
from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseModel
from torch import Tensor

from mmreclip.errors import InputError, check_choice, suggest_choice
from mmreclip.methods.mean_teacher import get_trainable_parameters
from mmreclip.ops.allocator import retain_freed_memory
from mmreclip.ops.int8 import supports_int8
from mmreclip.ops.precision import has_fast_bf16
from mmreclip.storage.checkpoint import ADAPTATION
from mmreclip.storage.weights import validate_state_dict

SOURCE, TARGET = 'source', 'target'


class AdaptedModel(BaseModel):
    """Frozen base weights, loaded on construction, with a few tensors that train."""

    classes: tuple[str, ...]
    base_hash: str
    # The domain of a sample without the metainfo `domain`. None selects the agnostic prompt.
    # DaPL's stage 3 sets TARGET, and checkpoints store it.
    domain: str | None = None
    precision = 'fp32'  # of the large matmuls. Runners and predictors set it
    supported_precisions: tuple[str, ...] = ('fp32', 'bf16')

    def set_precision(self, precision: str) -> None:
        """Set one of `supported_precisions`, or 'auto' for the faster of fp32 and bf16.

        Where int8 cannot run, as on a GPU, 'int8' is 'auto'. On a CPU this also tunes malloc.
        """
        precision = os.environ.get('MMRECLIP_PRECISION') or precision
        check_choice(precision, ('auto', *self.supported_precisions), 'precision')
        device = next(self.parameters()).device
        if precision == 'auto' or (precision == 'int8' and not supports_int8(device)):
            precision = 'bf16' if has_fast_bf16(device) else 'fp32'
        self.precision = precision
        if device.type == 'cpu':
            retain_freed_memory()

    def get_prompt_settings(self) -> dict[str, Any]:
        """Return the constructor arguments that decide the prompts, in JSON types."""
        raise NotImplementedError

    def enable_postprocessing(self) -> None:
        """Enable post-processing that is disabled for zero-shot evaluation."""

    def get_adapted_tensors(self) -> dict[str, Tensor]:
        """Return the trainable parameters and the top-level buffers, which a checkpoint stores."""
        return {**get_trainable_parameters(self), **dict(self.named_buffers(recurse=False))}

    def set_trainable(self, adapters: Sequence[str], others: Sequence[str] = ()) -> None:
        """Freeze all but the named submodules or parameters. 'all' names the whole model."""
        parts = [*adapters, *([others] if isinstance(others, str) else others)]
        parameters = dict(self.named_parameters())
        self.requires_grad_(False)
        for part in parts:
            names = [
                name for name in parameters if part == 'all' or f'{name}.'.startswith(f'{part}.')
            ]
            if not names:
                choices = ['all', *(name for name, _ in self.named_children())]
                raise InputError(f'The model has no part {part!r}. {suggest_choice(part, choices)}')
            for name in names:
                parameters[name].requires_grad_(True)
        self.train(self.training)

    def train(self, mode: bool = True) -> 'AdaptedModel':
        """Keep every part in eval mode: no dropout, drop-path, DropBlock or BatchNorm update."""
        super().train(False)
        self.training = mode
        return self

    def init_weights(self) -> None:
        """Do nothing, so that the base weights are not overwritten."""

    def get_adaptation(self) -> dict[str, Any]:
        """Return the adapted tensors, with the base hash and the prompts that they belong to."""
        weights = {name: value.detach() for name, value in self.get_adapted_tensors().items()}
        prompts = self.get_prompt_settings()
        return dict(base=self.base_hash, prompts=prompts, domain=self.domain, weights=weights)

    def load_adaptation(self, state: dict[str, Any], origin: object) -> None:
        """Load a `get_adaptation` result, refusing other base weights, prompts or trained parts."""
        if state['base'] != self.base_hash:
            raise InputError(
                f'{origin} was trained on other base weights ({state["base"][:12]}, and these are '
                f'{self.base_hash[:12]}). Use the weights named in the config of its run.'
            )
        for key, value in self.get_prompt_settings().items():
            if (stored := state['prompts'].get(key)) != value:
                raise InputError(
                    f'{origin} was trained with other prompts: model.{key} was {stored!r} and is '
                    f'now {value!r}. Set it as it was; labels are matched to classes by name.'
                )
        validate_state_dict(self.get_adapted_tensors(), state['weights'], origin)
        self.load_state_dict(state['weights'], strict=False)
        self.domain = state['domain']

    def _load_from_state_dict(self, state_dict: dict, *args: Any, **kwargs: Any) -> None:
        if ADAPTATION in state_dict:
            self.load_adaptation(*state_dict.pop(ADAPTATION))
            state_dict.update(self.state_dict())  # or the loader would report the base as missing
        super()._load_from_state_dict(state_dict, *args, **kwargs)
