"""The parts of the pages that are particular to detectors."""

from mmreclip.report.detection import differences, errors, predictions, target, validation
from mmreclip.report.sections import TaskReport
from mmreclip.report.thumbnails import ThumbnailLimits

TASK_REPORT = TaskReport(
    model_name='detector',
    thumbnail_limits=ThumbnailLimits(max_side=720, max_bytes=45_000),
    curve_note='Boxes match at an IoU of 0.5, so the area under a curve is its AP50.',
    read_validation=validation.read_validation,
    read_target=predictions.read_target,
    build_target_section=target.build_target_section,
    build_error_section=errors.build_error_section,
    compare_validation=differences.compare_validation,
    compare_target=differences.compare_target,
)
