"""Adapted detectors, their datasets and their runner. Importing this registers them with mmdet."""

import contextlib
import io
import warnings

from mmreclip.errors import translate_import_errors

with translate_import_errors('pip install ".[all]" in the mmreclip checkout'):
    from mmreclip.ops.mmcv_ext import install_fallback

    install_fallback()

    # The fork announces each optional part that it lacks. We use none of them.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter('ignore')
        import mmdet.datasets
        import mmdet.evaluation  # noqa: F401

    from mmreclip.detection.datasets.images import (
        BaseDetectionDataset,
        LabelledImages,
        MMDetImages,
        UnlabelledImages,
    )
    from mmreclip.detection.engine.pseudo_labeler import BoxPseudoLabeler
    from mmreclip.detection.engine.runner import DetectionRunner
    from mmreclip.detection.evaluation.metric import AP50Metric
    from mmreclip.detection.models.base import BaseAdaptedDetector
    from mmreclip.detection.models.glip.detector import AdaptedGLIP
    from mmreclip.detection.models.transformers_detector import TransformersDetector
    from mmreclip.detection.models.wrapper import DomainAdaptiveDetector

__all__ = [
    'AP50Metric',
    'AdaptedGLIP',
    'BaseAdaptedDetector',
    'BaseDetectionDataset',
    'BoxPseudoLabeler',
    'DetectionRunner',
    'DomainAdaptiveDetector',
    'LabelledImages',
    'MMDetImages',
    'TransformersDetector',
    'UnlabelledImages',
]
