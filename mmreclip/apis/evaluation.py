"""`mmreclip.evaluate`: a stored model's scores on labeled data, beside those of zero-shot."""

import copy
import importlib
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from mmengine import ConfigDict
from mmengine.utils.dl_utils import set_multi_processing

from mmreclip.apis.process_state import preserve_process_state
from mmreclip.apis.request import build_dataset_arguments, check_task_flags
from mmreclip.apis.results import EvaluationResults
from mmreclip.engine.run_log import RunLog
from mmreclip.engine.scorer import Scorer
from mmreclip.errors import InputError, check_choice
from mmreclip.methods.bootstrap import CONFIDENCE, RESAMPLE_COUNT, estimate_differences
from mmreclip.storage.labeled_target import get_labeled_digests
from mmreclip.storage.results import LOADED, RESULTS_FILE, ZERO_SHOT
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.utils.device import count_loader_workers, select_device
from mmreclip.utils.files import check_output_file, require_path, write_json
from mmreclip.utils.settings import DeviceArgument, NamePairs, PathArgument, validate_settings

MODEL_KINDS = dict(detection='detector', classification='classifier')  # by a checkpoint's task
MIN_INTERVAL_IMAGES = 30


@validate_settings('evaluate')
def evaluate(
    run: PathArgument,
    data: PathArgument,
    *,
    out: PathArgument | None = None,
    images: PathArgument | None = None,
    label_column: str | None = None,
    min_score: float | None = None,
    merge: NamePairs = (),
    weights: PathArgument | None = None,
    device: DeviceArgument | None = None,
    overwrite: bool = False,
) -> EvaluationResults:
    """Score a run and its base model on labeled images, with an interval on the difference.

    Images that the run was given through `target_labels` are left out of both scores.

    Args:
        run: a finished run's directory, a checkpoint, an adapter, or the result of `adapt`.
        data: labeled images in any format of the run's task. Of a dataset's root, its validation
            split.
        out: a `.json` file for the results. An existing one is replaced only with `overwrite`.
        images: the directory of the images, if they are not near the labels.
        label_column: for a classifier, the column of a table that holds the class.
        min_score: for a detector, the lowest score of a scored box that counts as a label.
        merge: the class by label name, such as `dict(van='car')`.
        weights: the path of the base weights, if they have moved.
        device: 'cpu' or 'cuda[:N]'. By default a GPU if there is one.
    """
    checkpoint, data_path = Checkpoint.open(Path(run)), require_path(Path(data), 'The data')
    check_choice(checkpoint.task, list(MODEL_KINDS), f'The task in {checkpoint.path}')
    options: dict[str, Any] = dict(label_column=label_column, min_score=min_score)
    check_task_flags(MODEL_KINDS[checkpoint.task], options)
    dataset_arguments = build_dataset_arguments(
        str(data),
        'val',
        str(images) if images else None,
        merge=list(dict(merge).items()),
        **options,
    )
    inputs = (data_path, checkpoint.path.with_name(RESULTS_FILE))
    output_path = None if out is None else _check_output_path(Path(out), overwrite, inputs)
    with preserve_process_state():
        set_multi_processing()  # as in a run, so that loader workers do not import `__main__`
        results = _compare_with_zero_shot(
            _build_scorer(checkpoint, weights, device), checkpoint, dataset_arguments
        )
    if output_path:
        write_json(output_path, asdict(results), indent=2)
    return results


def _check_output_path(out: Path, overwrite: bool, inputs: tuple[Path, Path]) -> Path:
    """Return `out`, unless it is the label file or the run's own results, which are `inputs`."""
    path = out.expanduser()
    if path.suffix.lower() != '.json':
        raise InputError(f'--out must name a .json file, not {path.name!r}.')
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f'{path} belongs to the data or to the run. Choose another --out.')
    return check_output_file(path, overwrite)


def _build_scorer(checkpoint: Checkpoint, weights: Any, device: Any) -> Scorer:
    """Import only the dependencies of the checkpoint's task."""
    module = importlib.import_module(f'mmreclip.{checkpoint.task}.engine.scorer')
    scorer_class = getattr(module, f'{checkpoint.task.capitalize()}Scorer')
    setup = ConfigDict(copy.deepcopy(checkpoint.state['setup']))
    return scorer_class(setup, weights, select_device(device), count_loader_workers(device))


def _compare_with_zero_shot(
    scorer: Scorer, checkpoint: Checkpoint, dataset_arguments: dict[str, Any]
) -> EvaluationResults:
    model, adaptation = scorer.model, checkpoint.state['model']
    base_adaptation = copy.deepcopy(model.get_adaptation())
    model.load_adaptation(adaptation, checkpoint.path)  # refuses other base weights
    name = _get_stage_name(checkpoint, base_adaptation)
    summary = scorer.read_data(dataset_arguments, get_labeled_digests(checkpoint.state))
    results = _describe_evaluation(scorer, checkpoint, summary)
    results.finished = name

    scores = {name: scorer.compute_scores()}
    if name != ZERO_SHOT:
        model.load_adaptation(base_adaptation, 'The base model')
        scores = {ZERO_SHOT: scorer.compute_scores(), **scores}
        differences = estimate_differences(
            scores[ZERO_SHOT].statistic,
            scores[name].statistic,
            summary['images'],
            row_size=max(summary['per_class'].values()),
            seed=results.seed,
        )
        results.differences = dict(zip(scorer.metric_names, differences, strict=True))
        results.protocol['bootstrap'] = dict(confidence=CONFIDENCE, resamples=RESAMPLE_COUNT)
        if summary['images'] < MIN_INTERVAL_IMAGES:
            results.warnings.append(
                f'Below {MIN_INTERVAL_IMAGES} images the interval is often too narrow, and this '
                f'data has {summary["images"]}.'
            )
    for stage_name, stage_scores in scores.items():
        results.add_stage(stage_name, stage_scores.metrics, model.classes)
    return results


def _get_stage_name(checkpoint: Checkpoint, base_adaptation: dict[str, Any]) -> str:
    """Return the checkpoint's name. A run without stages saves its `load_from` as `ZERO_SHOT`."""
    name, weights = checkpoint.state['name'], checkpoint.state['model']['weights']
    is_loaded = name == ZERO_SHOT and not all(
        torch.allclose(weights[key].float(), value.float().cpu(), atol=1e-4)
        for key, value in base_adaptation['weights'].items()
    )
    return LOADED if is_loaded else name


def _describe_evaluation(
    scorer: Scorer, checkpoint: Checkpoint, summary: dict[str, Any]
) -> EvaluationResults:
    """Return results that hold the protocol, notes and warnings, and no score yet."""
    results = EvaluationResults(metric=scorer.metric_names[0], classes=list(scorer.model.classes))
    results.protocol.update(
        checkpoint=str(checkpoint.path.absolute()),
        precision=scorer.model.precision,
        rule=scorer.rule,
    )
    RunLog(results, logging.Logger('evaluate', logging.CRITICAL)).record_dataset(
        'evaluation', summary
    )
    run_protocol = checkpoint.state.get('results', {}).get('protocol', {})  # an adapter has none
    if run_protocol.get('source', {}).get('path') == summary['path']:
        results.warnings.append(
            f"{summary['path']} is the run's source, so the scores measure the fit to the "
            'training data.'
        )
    return results
