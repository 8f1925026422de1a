"""Object detectors of the transformers library, behind mmdet's detector interface."""

from mmreclip.detection.models.transformers_detector.detector import TransformersDetector
from mmreclip.detection.models.transformers_detector.files import is_transformers_model
from mmreclip.detection.models.transformers_detector.preprocessing import build_test_pipeline

__all__ = ['TransformersDetector', 'build_test_pipeline', 'is_transformers_model']
