"""The parts of the pages that are particular to classifiers."""

from mmreclip.report.classification import differences, errors, predictions, target
from mmreclip.report.sections import TaskReport
from mmreclip.report.thumbnails import ThumbnailLimits

TASK_REPORT = TaskReport(
    model_name='classifier',
    thumbnail_limits=ThumbnailLimits(max_side=192, max_bytes=8_000),
    curve_note=(
        'Each image counts for its top class only, and a rising score threshold moves left along '
        "the curve. A curve ends at the class's accuracy."
    ),
    read_validation=predictions.read_validation,
    read_target=predictions.read_target,
    build_target_section=target.build_target_section,
    build_error_section=errors.build_error_section,
    compare_validation=differences.compare_validation,
    compare_target=differences.compare_target,
)
