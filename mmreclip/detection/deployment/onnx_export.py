"""Writing a detector as one ONNX file that needs neither this package nor torch."""

from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from mmreclip.detection.deployment.glip import ExportedGLIP
from mmreclip.detection.deployment.network import ExportedNetwork
from mmreclip.detection.deployment.preprocessing import NetworkInputs, Preprocessing
from mmreclip.detection.deployment.transformers_detector import ExportedTransformersDetector
from mmreclip.detection.engine.predictor import Detector
from mmreclip.detection.models.glip.detector import AdaptedGLIP
from mmreclip.detection.models.transformers_detector.files import fetch_model_files
from mmreclip.detection.models.wrapper import DomainAdaptiveDetector
from mmreclip.engine.onnx_graph import check_weight_size, onnx, trace_module, write_model
from mmreclip.errors import InputError

TRANSFORMERS_FAMILIES = ('detr', 'rt_detr', 'd_fine', 'owlvit')
OUTPUT_NAMES = ('boxes', 'scores', 'labels')
EXAMPLE_SHAPE = (480, 640, 3)
PREFIX = 'preprocessing/'


def check_family(model: dict[str, Any], weights: str | None = None) -> None:
    """Refuse a stored `model` config of a family that cannot be exported, without building it.

    Args:
        weights: overrides the stored location of a transformers model.
    """
    detector = model.get('detector') or model
    name = str(detector['type']).rpartition('.')[2]
    if name == 'TransformersDetector':
        location = (weights, None) if weights else (detector['name'], detector.get('revision'))
        name = fetch_model_files(*location).model_type
    if name not in (AdaptedGLIP.__name__, *TRANSFORMERS_FAMILIES):
        raise InputError(
            f'{name} cannot be exported to ONNX. The supported detectors are GLIP, and these '
            f'transformers types: {", ".join(TRANSFORMERS_FAMILIES)}. Export the adapter instead, '
            'with --out FILE.safetensors.'
        )


def export_onnx(detector: Detector, output_path: Path, half: bool = False) -> None:
    """Write a graph from `image`, uint8 RGB of (height, width, 3), to `OUTPUT_NAMES`.

    The file's metadata has the `classes` and their suggested `thresholds`.

    Args:
        detector: of a family that `check_family` accepts, on the CPU. Its model is modified.
        half: store the weights in fp16.
    """
    detector.model.precision = 'fp32'
    preprocessing = Preprocessing(detector.model, detector.steps)
    network = _build_network(detector, preprocessing)
    check_weight_size(network.list_weights(), 'The detector')

    # Two traces, because the network's size checks need an input size that has an example value.
    image = torch.zeros(EXAMPLE_SHAPE, dtype=torch.uint8)
    image_axes = dict(image={0: Dim('height'), 1: Dim('width')})
    first = trace_module(preprocessing, dict(image=image), NetworkInputs._fields, image_axes)
    divisor = preprocessing.size_divisor
    pixel_axes = dict(pixels={2: divisor * Dim('rows'), 3: divisor * Dim('columns')})
    second = trace_module(
        network,
        preprocessing(image)._asdict(),
        OUTPUT_NAMES,
        {} if preprocessing.has_fixed_size else pixel_axes,
    )
    for output in second.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = 'detections'
    model = onnx.compose.merge_models(
        onnx.compose.add_prefix(first, PREFIX, rename_inputs=False),
        second,
        [(PREFIX + name, name) for name in NetworkInputs._fields],
    )
    thresholds = [detector.thresholds[name] for name in detector.classes]
    write_model(model, output_path, dict(classes=detector.classes, thresholds=thresholds), half)


def _build_network(detector: Detector, preprocessing: Preprocessing) -> ExportedNetwork:
    model = detector.model
    if isinstance(model, AdaptedGLIP):
        return ExportedGLIP(model)
    assert isinstance(model, DomainAdaptiveDetector)
    family = model.detector.family
    if not (family.has_pixel_mask or preprocessing.has_fixed_size):
        raise InputError(
            f'ONNX export of {type(family).__name__} needs a test pipeline with a fixed output '
            'size: keep_ratio=False, or a Pad step with a size.'
        )
    return ExportedTransformersDetector(model)
