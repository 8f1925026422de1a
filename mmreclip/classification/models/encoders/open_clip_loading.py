"""From `model.name` and `model.weights` to an open_clip model and its tokenizer."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
from torch import Tensor, nn

from mmreclip.classification.models.encoders.model_files import (
    DIRECTORY_SCHEME,
    HUB_SCHEME,
    fetch_snapshot,
    remove_scheme,
    translate_loading_errors,
)
from mmreclip.classification.models.encoders.open_clip_blocks import use_class_token_block
from mmreclip.classification.models.encoders.remote_code import (
    refuse_remote_code,
    validate_model_config,
)
from mmreclip.classification.models.encoders.torchscript import is_torchscript, read_torchscript
from mmreclip.errors import InputError, check_choice, suggest_choice
from mmreclip.storage.weights import SkipRandomInitialization, read_weights, validate_state_dict

CONFIG_FILE = 'open_clip_config.json'
SCHEMES = (HUB_SCHEME, DIRECTORY_SCHEME)
PREPROCESS_KEYS = ('mean', 'std', 'interpolation', 'resize_mode')
# Tensors of OpenAI's archives that are not weights.
OPENAI_CONSTANTS = ('input_resolution', 'context_length', 'vocab_size', 'attn_mask')

PreprocessSettings = dict[str, Any]  # a value for each of PREPROCESS_KEYS


def select_preprocess(settings: Mapping[str, Any]) -> PreprocessSettings:
    """Return the PREPROCESS_KEYS of `settings` in JSON types. The base hash covers the result."""
    values = {key: settings[key] for key in PREPROCESS_KEYS}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}


OPENAI_PREPROCESS = select_preprocess(vars(open_clip.transform.PreprocessCfg()))


@dataclass(frozen=True)
class ModelSpec:
    """Everything that selects a base model."""

    name: str  # a built-in architecture, or a name with one of SCHEMES
    tag: str | None = None  # the published weights to download
    file: Path | None = None  # or the weights to read
    quick_gelu: bool = False  # whether to force QuickGELU
    preprocess: PreprocessSettings | None = (
        None  # None for that of `tag`, or of the model's own config
    )


def parse_name(name: str) -> tuple[str, str | None]:
    """Return open_clip's spelling of `name`, and the tag of the form `ARCHITECTURE:TAG`."""
    if name.startswith(SCHEMES):
        return name, None
    if Path(name).is_dir():
        return DIRECTORY_SCHEME + name, None
    architecture, _, tag = name.partition(':')
    # OpenAI writes ViT-L/14@336px for ViT-L-14-336.
    architecture = re.sub(r'@(\d+)px$', r'-\1', architecture).replace('/', '-')
    if architecture in open_clip.list_models():
        if tag:
            tags = open_clip.list_pretrained_tags_by_model(architecture)
            check_choice(tag, tags, f'The tag of {architecture}')
        return architecture, tag or None
    if re.fullmatch(r'\w[\w.-]*/[\w.-]+', name) and not Path(name).exists():
        return HUB_SCHEME + name, None
    raise InputError(
        f'model.name {name!r} is not an open_clip architecture, a hub id or a directory. '
        f'{suggest_choice(architecture, open_clip.list_models())} A file belongs in model.weights.'
    )


def resolve_spec(
    name: str,
    weights: str | None = None,
    quick_gelu: bool | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
) -> ModelSpec:
    """Resolve the arguments of `OpenCLIPEncoder`, downloading nothing."""
    name, tag = parse_name(name)
    explicit_preprocess = _parse_preprocess(preprocess)
    tags = open_clip.list_pretrained_tags_by_model(name)
    has_config = name.startswith(SCHEMES)
    if has_config and not weights:
        return ModelSpec(name, preprocess=explicit_preprocess)
    if weights == 'random' and not has_config:
        return ModelSpec(name, quick_gelu=bool(quick_gelu), preprocess=explicit_preprocess)
    weights = weights or tag or ('openai' if 'openai' in tags or not tags else tags[0])
    if weights in tags:
        # open_clip only warns when these weights were trained with another activation.
        return ModelSpec(name, weights, None, _uses_quick_gelu(name, weights), explicit_preprocess)
    file = Path(weights).expanduser()
    if not file.is_file():
        hint = suggest_choice(weights, tags) if tags else 'Check the path.'
        raise InputError(f'{weights!r} is neither a file nor weights of {name}. {hint}')
    if has_config:
        return ModelSpec(name, file=file, preprocess=explicit_preprocess)
    if tag is None and quick_gelu is None and 'openai' in tags and _is_openai_archive(file):
        tag = 'openai'
    if quick_gelu is None:
        quick_gelu = _infer_quick_gelu(name, tag)
    preprocess = explicit_preprocess or _infer_preprocess(name, [tag] if tag else tags, quick_gelu)
    return ModelSpec(name, None, file, quick_gelu, preprocess)


def infer_stored_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `quick_gelu` and `preprocess` for the stored `model` of a run that has neither.

    Such a run read every weights file, which may have moved since, with OpenAI's preprocessing.
    """
    name, _ = parse_name(arguments['name'])
    weights = arguments.get('weights')
    if name.startswith(SCHEMES):
        return {}
    if weights and weights not in open_clip.list_pretrained_tags_by_model(name):
        return dict(quick_gelu=bool(arguments.get('quick_gelu')), preprocess=OPENAI_PREPROCESS)
    spec = resolve_spec(name, weights)
    preprocess = select_preprocess(open_clip.get_pretrained_cfg(name, spec.tag))
    return dict(quick_gelu=spec.quick_gelu, preprocess=preprocess)


def has_architecture(name: str, architecture: str) -> bool:
    """Return whether model `name` has the image encoder of the built-in `architecture`."""
    name, _ = parse_name(name)
    with translate_loading_errors(name, name.startswith(HUB_SCHEME)):
        actual, expected = map(open_clip.get_model_config, (name, architecture))
    return all(actual.get(key) == expected[key] for key in ('embed_dim', 'vision_cfg'))


def load_model(spec: ModelSpec, revision: str | None = None) -> tuple[Any, Any, str | None]:
    """Return the open_clip model, its tokenizer and its commit hash, running no code of its files.

    Args:
        revision: the branch, tag or commit of a hub model. Other models have none.
    """
    name, repository = spec.name, remove_scheme(spec.name)
    is_hub_model = name.startswith(HUB_SCHEME)
    with refuse_remote_code(), translate_loading_errors(name, is_hub_model or bool(spec.tag)):
        if is_hub_model and revision:  # open_clip itself reads only the main branch
            if spec.file is None:
                open_clip.pretrained.download_pretrained_from_hf(repository, revision=revision)
            name = f'{DIRECTORY_SCHEME}{fetch_snapshot(repository, CONFIG_FILE, revision)}'
        for each in {name, spec.name}:
            validate_model_config(open_clip.get_model_config(each), spec.name)
        is_random = not (spec.file or spec.tag or name.startswith(SCHEMES))
        initialization = nullcontext() if is_random else SkipRandomInitialization()
        with _suppress_random_init_warning(), initialization:
            model = open_clip.create_model(
                name,
                spec.tag,
                load_weights=spec.file is None,
                require_pretrained=spec.file is None and name.startswith(SCHEMES),
                force_quick_gelu=spec.quick_gelu,
                force_preprocess_cfg=spec.preprocess,
                pretrained_text=False,
                weights_only=True,
            )
        tokenizer = open_clip.get_tokenizer(spec.name)  # its files may be in another repository
        commit = fetch_snapshot(repository, CONFIG_FILE, revision).name if is_hub_model else None
    if spec.file:
        _load_weights_file(model, spec.file)
    use_class_token_block(model.visual)
    return model, tokenizer, commit


def _parse_preprocess(preprocess: str | Mapping[str, Any] | None) -> PreprocessSettings | None:
    if preprocess is None:
        return None
    if preprocess == 'openai':
        return OPENAI_PREPROCESS
    if not isinstance(preprocess, Mapping) or set(preprocess) != set(PREPROCESS_KEYS):
        raise InputError(
            f"model.preprocess must be 'openai' or a dict of {', '.join(PREPROCESS_KEYS)}, not "
            f'{preprocess!r}.'
        )
    for key, choices in dict(
        interpolation=('bicubic', 'bilinear', 'random'),
        resize_mode=('shortest', 'longest', 'squash'),
    ).items():
        check_choice(preprocess[key], choices, f'model.preprocess.{key}')
    return select_preprocess(preprocess)


def _uses_quick_gelu(architecture: str, tag: str) -> bool:
    return open_clip.get_pretrained_cfg(architecture, tag).get('quick_gelu', False)


def _is_openai_archive(file: Path) -> bool:
    if not is_torchscript(file):
        return False
    archive = read_torchscript(file)
    return 'QuickGELU' in archive.class_names and 'input_resolution' in archive.tensors


def _infer_quick_gelu(architecture: str, tag: str | None) -> bool:
    if tag:
        return _uses_quick_gelu(architecture, tag)
    if f'{architecture}-quickgelu' in open_clip.list_models():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise InputError(
            f'{architecture} exists with QuickGELU and with GELU, and a weights file does not say '
            f'which. Name the model {architecture}:TAG, with the tag that the file derives from '
            f'({", ".join(tags)}). Set model.quick_gelu to True or False if there is none.'
        )
    return open_clip.get_model_config(architecture).get('quick_gelu', False)


def _infer_preprocess(architecture: str, tags: list[str], quick_gelu: bool) -> PreprocessSettings:
    """Return the preprocessing that all `tags` with this activation share."""
    tags = [tag for tag in tags if _uses_quick_gelu(architecture, tag) == quick_gelu] or tags
    candidates = [select_preprocess(open_clip.get_pretrained_cfg(architecture, t)) for t in tags]
    if any(candidate != candidates[0] for candidate in candidates):
        raise InputError(
            f'The published weights of {architecture} differ in their image preprocessing, and a '
            f'weights file does not say which it needs. Name the model {architecture}:TAG, with '
            f'the tag that the file derives from ({", ".join(tags)}), or set model.preprocess.'
        )
    return candidates[0] if candidates else OPENAI_PREPROCESS


def _load_weights_file(model: nn.Module, file: Path) -> None:
    state: dict[str, Tensor]
    if is_torchscript(file):
        tensors = read_torchscript(file).tensors
        state = {k: v for k, v in tensors.items() if k.rpartition('.')[2] not in OPENAI_CONSTANTS}
    else:
        try:
            # It converts other projects' tensor names, and resizes position embeddings.
            open_clip.load_checkpoint(model, str(file), weights_only=True)
            return
        except Exception:  # `read_weights` reads mmengine checkpoints, or explains the error
            state = read_weights(file)
    validate_state_dict(model.state_dict(), state, file)
    model.load_state_dict(state)


@contextmanager
def _suppress_random_init_warning() -> Iterator[None]:
    """open_clip logs it for a model whose weights file is loaded after construction."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return 'initialized randomly' not in record.getMessage()

    logger = logging.getLogger('open_clip.factory')
    logger.addFilter(is_relevant)
    try:
        yield
    finally:
        logger.removeFilter(is_relevant)
