"""Building a transformers model from validated files."""

from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from torch import nn

from mmreclip.detection.models.transformers_detector.files import ModelFiles
from mmreclip.errors import InputError
from mmreclip.storage.hub import describe_unloaded_tensors
from mmreclip.utils.transformers_logging import suppress_transformers_output

FROZEN_BATCH_NORM_EPS = 1e-5  # a constant in transformers' classes


def load_model(files: ModelFiles, class_name: str, name: str) -> Any:
    """Return the fp32 model of transformers' class `class_name`. Messages call it `name`."""
    try:
        with suppress_transformers_output():
            model, report = getattr(transformers, class_name).from_pretrained(
                files.directory,
                local_files_only=True,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # refused below, by name
            )
    except SafetensorError as error:
        raise InputError(f'The weights of {name} are damaged: {error}') from error
    except (ValueError, TypeError, LookupError, StrictDataclassError) as error:
        raise InputError(f'The config of {name} does not build {class_name}: {error}') from error
    if description := describe_unloaded_tensors(report):
        raise InputError(f'The weights of {name} do not fit {class_name}: {description}.')
    _replace_frozen_batch_norms(model)
    return model.eval().to(memory_format=torch.channels_last)


def _replace_frozen_batch_norms(model: nn.Module) -> None:
    """Use torch's `BatchNorm2d`, which in eval mode gives the same result in one pass, not two."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith('FrozenBatchNorm2d'):
            state = module.state_dict()
            norm = nn.BatchNorm2d(len(state['weight']), FROZEN_BATCH_NORM_EPS)
            norm.load_state_dict(state, strict=False)
            model.set_submodule(name, norm.requires_grad_(False))
