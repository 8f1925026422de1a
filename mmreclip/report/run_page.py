"""The report of one run."""

from mmreclip.report import charts
from mmreclip.report.rendering import TASK_REPORTS, format_stage_title, render_page
from mmreclip.report.run import Run
from mmreclip.report.sections import ErrorSection, TaskReport
from mmreclip.report.statistics import MAX_CLASS_ROWS, Curves, build_curves


def render_run(run: Run) -> str:
    results, task_report = run.results, TASK_REPORTS.get(run.task or '')
    target = task_report.build_target_section(run) if task_report else None
    curves, errors = _analyze_errors(run, task_report) if task_report else (None, None)
    galleries = [errors.gallery if errors else None]
    if target:
        galleries += [target.before_and_after, target.gallery, target.review, target.outliers]
    validation_chart = None
    if results.validation:
        validation_chart = charts.plot_validation_scores(results.validation, str(results.metric))
    return render_page(
        'run.html',
        run.task,
        run.classes,
        galleries,
        run=run,
        results=results,
        max_class_rows=MAX_CLASS_ROWS,
        loss_chart=charts.plot_losses(results.losses) if results.losses else None,
        validation_chart=validation_chart,
        target=target,
        curves=curves,
        errors=errors,
    )


def _analyze_errors(run: Run, task_report: TaskReport) -> tuple[Curves | None, ErrorSection | None]:
    """Use only the stages in `results.stages`: others' files are from other validation data."""
    if run.final_stage not in run.results.stages:
        return None, None
    if not (final := task_report.read_validation(run, run.final_stage)):
        return None, None
    outcomes = {}
    for stage in run.results.stages:
        predictions = final if stage == run.final_stage else task_report.read_validation(run, stage)
        if predictions:
            outcomes[format_stage_title(stage)] = predictions.get_outcomes()
    return build_curves(outcomes, run.classes), task_report.build_error_section(run, final)
