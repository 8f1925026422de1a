"""A classifier as one ONNX file that needs neither this package nor a text encoder."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mmreclip.classification.engine.predictor import Classifier
from mmreclip.classification.models.encoders.base import ImageFormat
from mmreclip.engine.onnx_graph import check_weight_size, trace_module, write_model

OUTPUT_NAMES = ('probabilities', 'outlier_score')
MAX_BATCH_SIZE = 4096


class _ExportedClassifier(nn.Module):
    def __init__(self, classifier: Classifier, image_format: ImageFormat) -> None:
        super().__init__()
        self.model, self.compute_outputs = classifier.model, classifier.compute_outputs
        self.mean, self.std = torch.tensor(image_format.mean), torch.tensor(image_format.std)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = (images.float() / 255 - self.mean) / self.std
        logits, outlier_scores = self.compute_outputs(pixels.permute(0, 3, 1, 2))
        probabilities = logits.softmax(1)
        return (probabilities,) if outlier_scores is None else (probabilities, outlier_scores)


def export_onnx(classifier: Classifier, output_path: Path, half: bool = False) -> None:
    """Write a graph from `images`, uint8 RGB of (N, height, width, 3), to (N, K) `probabilities`.

    A run with a target head has the second output `outlier_score`, of shape (N,).
    The file's metadata has the classes, and the resizing that produces that height and width.

    Args:
        half: store the weights in fp16.
    """
    encoder = classifier.model.towers
    check_weight_size(encoder.get_image_parameters().values(), 'The image encoder')
    encoder.precision = 'fp32'
    image_format = encoder.get_image_format()
    module = _ExportedClassifier(classifier, image_format).eval()
    example = torch.zeros(2, image_format.height, image_format.width, 3, dtype=torch.uint8)
    with torch.no_grad():
        outputs = module(example)  # computes the class vectors, which become constants
    axes = dict(images={0: torch.export.Dim('N', max=MAX_BATCH_SIZE)})
    model = trace_module(module, dict(images=example), OUTPUT_NAMES[: len(outputs)], axes)
    resize = dict(
        height=image_format.height,
        width=image_format.width,
        mode=image_format.resize_mode,
        interpolation=image_format.interpolation,
    )
    write_model(model, output_path, dict(classes=classifier.classes, resize=resize), half)
