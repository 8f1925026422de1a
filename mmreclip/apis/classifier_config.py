"""The config that `mmreclip adapt classifier` runs. 'paper' without a source is ReCLIP."""

from collections import defaultdict
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS

from mmreclip.apis.request import AdaptRequest
from mmreclip.apis.target_labels_config import build_target_labels_config
from mmreclip.classification.models.encoders.model_files import resolve_model_name
from mmreclip.classification.models.prompts import derive_wording
from mmreclip.errors import InputError
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.directories import normalize_name
from mmreclip.utils.files import resolve_local_path, resolve_path

DEFAULT_MODEL = 'ViT-B-16'


def build_classifier_config(request: AdaptRequest) -> Config:
    """Return the unresolved config for the flags in `request`."""
    source, val = (
        request.build_dataset_config(role, 'ClassifiedImages') for role in ('source', 'val')
    )
    datasets = [DATASETS.build(dataset) for dataset in (source, val) if dataset]
    if request.label_column and all(each.layout and not each.layout.table for each in datasets):
        raise InputError('--label-column needs a table, and --source and --val have none.')
    label_names = datasets[0].require_class_names() if datasets and not request.classes else []
    classes = request.choose_classes(sorted(label_names, key=normalize_name))
    synonyms = defaultdict(list)
    for name, phrase in request.resolve_wording(classes):
        synonyms[name].append(phrase)
    for name, phrase in _get_default_wording(request, classes).items():
        synonyms.setdefault(name, [phrase])
    model: dict[str, Any] = dict(
        name=resolve_model_name(request.model or DEFAULT_MODEL),
        weights=request.weights and resolve_local_path(request.weights),
        classes=classes,
        wording=list(synonyms.items()),
    )
    target = dict(type='BareImages', path=resolve_path(request.target))
    settings = {'model': model, 'val_dataloader.dataset': val}
    if source is None and request.recipe == 'paper':
        if request.target_labels:
            raise InputError('ReCLIP uses no labels. For --target-labels, use --recipe robust.')
        if request.target_domain:
            model['templates'] = [f'a {request.target_domain} photo of a {{}}.']
        return request.build_config('reclip_clip', {**settings, 'reclip.target': target})
    model.update(source_domain=request.source_domain, target_domain=request.target_domain)
    steps = 0 if request.recipe == 'zero-shot' else 'auto'
    dapl = dict(target=target, source_steps=steps, joint_steps=steps)
    dapl |= build_target_labels_config(request)
    return request.build_config(
        'dapl_clip', {**settings, 'train_dataloader.dataset': source, 'dapl': dapl}
    )


def _get_default_wording(request: AdaptRequest, classes: list[str]) -> dict[str, str]:
    """Return `derive_wording`, except for classes that the resumed run has no wording for."""
    wording = derive_wording(classes)
    if (
        wording
        and request.resume
        and (path := WorkDir(resolve_path(request.work_dir)).find_latest_checkpoint()[0])
    ):
        stored = dict(read_checkpoint(path)['setup']['model'].get('wording', ()))
        return {name: phrase for name, phrase in wording.items() if name in stored}
    return wording
