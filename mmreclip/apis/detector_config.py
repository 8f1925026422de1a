"""The config that `mmreclip adapt detector` runs."""

from collections.abc import Sequence
from typing import Any

from mmengine import Config

from mmreclip.apis.request import AdaptRequest
from mmreclip.apis.target_labels_config import build_target_labels_config
from mmreclip.detection.datasets import pipelines
from mmreclip.detection.datasets.formats.records import Labels
from mmreclip.detection.datasets.images import IGNORED_NAMES, preload_labels
from mmreclip.detection.engine.config import get_config_classes
from mmreclip.detection.models.backends import find_head_classes
from mmreclip.detection.models.closed_head import list_default_classes
from mmreclip.detection.models.glip.model_zoo import (
    MODEL_ZOO,
    find_glip_mismatch,
    read_mmdet_config,
)
from mmreclip.detection.models.transformers_detector import (
    TransformersDetector,
    build_test_pipeline,
    is_transformers_model,
)
from mmreclip.errors import InputError
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.files import resolve_local_path, resolve_path

# A config's `model` section, its test pipeline, and a closed head's class names.
ModelDescription = tuple[dict[str, Any], list[dict], Sequence[str]]


def build_detector_config(request: AdaptRequest) -> Config:
    name = request.model or 'glip-t'
    if name not in MODEL_ZOO and is_transformers_model(name):
        model, test_pipeline, head_classes = _describe_transformers_model(name, request)
        image_size = None  # the pipeline already has the size
    else:
        model, test_pipeline, head_classes = _describe_mmdet_model(name, request)
        image_size = request.size
    train_pipeline = pipelines.derive_training_pipeline(
        test_pipeline, model['type'] == 'AdaptedGLIP'
    )

    source, val = (
        request.build_dataset_config(role, 'LabelledImages') for role in ('source', 'val')
    )
    labels = preload_labels(None if request.classes else source or val)
    classes = request.choose_classes(
        _list_boxed_classes(labels) if labels else list_default_classes(head_classes)
    )
    step_count = 0 if request.recipe == 'zero-shot' else 'auto'
    return request.build_config(
        'dapl_glip',
        {
            'model': dict(
                model,
                classes=classes,
                wording=request.resolve_wording(classes),
                source_domain=request.source_domain,
                target_domain=request.target_domain,
            ),
            'train_dataloader.dataset': source and dict(source, pipeline=train_pipeline),
            'val_dataloader.dataset': val and dict(val, pipeline=test_pipeline),
            'dapl': dict(
                target=dict(
                    type='UnlabelledImages',
                    path=resolve_path(request.target),
                    pipeline=train_pipeline,
                ),
                source_steps=step_count,
                joint_steps=step_count,
                **build_target_labels_config(request),
            ),
            'test_pipeline': test_pipeline,
            'image_size': image_size,
        },
    )


def _describe_transformers_model(name: str, request: AdaptRequest) -> ModelDescription:
    if request.weights:
        raise InputError(f'--weights does not apply to {name}, which has its own. Remove it.')
    detector = dict(type='TransformersDetector', name=resolve_local_path(name))
    model = dict(type='DomainAdaptiveDetector', detector=detector, weights=None)
    needs_names = not (request.classes or request.source or request.val)
    head_classes = TransformersDetector(name).class_names if needs_names else None
    return model, build_test_pipeline(name, request.size), head_classes or ()


def _describe_mmdet_model(name: str, request: AdaptRequest) -> ModelDescription:
    upstream = read_mmdet_config(name)
    test_loader = upstream.get('test_dataloader') or upstream.get('val_dataloader') or {}
    test_pipeline = (test_loader.get('dataset') or {}).get('pipeline')
    if not test_pipeline or not upstream.get('model'):
        raise InputError(f"{name} is not a detector's config with a model and a test pipeline.")
    test_pipeline, architecture = (
        pipelines.simplify_pipeline(test_pipeline),
        upstream.model.to_dict(),
    )
    is_glip = not find_glip_mismatch(architecture)
    # Another detector's `load_from` is where its training started, not its result.
    default_weights = name if name in MODEL_ZOO else is_glip and upstream.get('load_from')
    if not (weights := request.weights or default_weights):
        raise InputError(f'{name} names no weights. Give them with --weights FILE.')
    weights = resolve_local_path(weights)
    if is_glip:
        return dict(architecture, type='AdaptedGLIP', weights=weights), test_pipeline, ()
    head_classes = find_head_classes(architecture, weights, get_config_classes(upstream))
    model = dict(
        type='DomainAdaptiveDetector',
        detector=architecture,
        weights=weights,
        head_classes=head_classes or None,
    )
    return model, test_pipeline, head_classes


def _list_boxed_classes(labels: Labels) -> list[str]:
    """Return the classes that have boxes: the others would only be trained as background."""
    names = {box.name for image in labels.images for box in image.boxes if not box.crowd}
    keys = set(map(normalize_name, names)) - set(map(normalize_name, IGNORED_NAMES))
    return [name for name in labels.classes if normalize_name(name) in keys]
