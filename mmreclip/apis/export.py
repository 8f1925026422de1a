"""Exporting a run's adapter, ONNX model or pseudo-labels."""

from pathlib import Path

from mmreclip.errors import InputError
from mmreclip.storage.run_checkpoint import Checkpoint
from mmreclip.storage.run_files import PSEUDO_LABELS
from mmreclip.utils.files import check_output_file

OUTPUT_SUFFIXES = {
    'detection': ('.safetensors', '.onnx', '.json'),
    'classification': ('.safetensors', '.onnx', '.csv'),
}


def export_run(
    run: str | Path,
    out: str | Path,
    weights: str | None = None,
    overwrite: bool = False,
    half: bool = False,
) -> Path:
    """Write the file `out`, whose suffix selects the content, and return its path.

    Args:
        run: a finished run's directory, a checkpoint, or an exported adapter.
        out: `.safetensors` for the adapter, `.onnx` for the model, and `.json` (detection) or
            `.csv` (classification) for the pseudo-labels.
        weights: the path of the base weights, if they have moved. Only ONNX export reads them.
        overwrite: whether to replace an existing `out`.
        half: store an ONNX file's weights in fp16.
    """
    out, checkpoint = check_output_file(out, overwrite), Checkpoint.open(run)
    suffix = out.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES[checkpoint.task]:
        choices = ' or '.join(OUTPUT_SUFFIXES[checkpoint.task])
        raise InputError(f'For {checkpoint.task}, --out must end in {choices}.')
    if half and suffix != '.onnx':
        raise InputError(f'--half applies to an .onnx file only, not to {out.name}.')
    if out.resolve() == checkpoint.path.resolve():
        raise InputError(f'{out} is the file to export from. Choose another --out.')
    if suffix == '.safetensors':
        checkpoint.export_adapter(out)
    elif suffix == '.onnx':
        _export_model(checkpoint, weights, out, half)
    else:
        _export_labels(checkpoint.path.parent / f'{PSEUDO_LABELS}{suffix}', out)
    return out


def _export_model(checkpoint: Checkpoint, weights: str | None, out: Path, half: bool) -> None:
    if checkpoint.task == 'detection':
        from mmreclip.detection.deployment import onnx_export
        from mmreclip.detection.engine.predictor import Detector

        onnx_export.check_family(checkpoint.state['setup']['model'], weights)
        onnx_export.export_onnx(Detector(checkpoint, weights, 'cpu'), out, half)
    else:
        from mmreclip.classification.engine.onnx_export import export_onnx
        from mmreclip.classification.engine.predictor import Classifier

        export_onnx(Classifier(checkpoint, weights, 'cpu'), out, half)


def _export_labels(labels_path: Path, out: Path) -> None:
    if not labels_path.exists():
        raise InputError(
            f'{labels_path.parent} has no pseudo-labels. Give the directory of a run that adapted.'
        )
    if labels_path.suffix == '.json':
        from mmreclip.detection.datasets.formats.coco_writer import copy_coco

        copy_coco(labels_path, out)
    else:
        from mmreclip.classification.evaluation.outputs import copy_labels

        copy_labels(labels_path, out)
