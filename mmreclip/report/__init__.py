"""Self-contained HTML pages about finished runs, built from their files without loading a model."""

from collections.abc import Sequence
from pathlib import Path

from mmreclip.errors import InputError
from mmreclip.report.comparison_page import render_comparison
from mmreclip.report.run import Run
from mmreclip.report.run_page import render_run
from mmreclip.storage.run_files import REPORT
from mmreclip.utils.files import check_output_file, write_text


def write_report(directory: Path, out: str | Path | None = None, overwrite: bool = False) -> Path:
    """Write the report of the run in `directory`, and return its path.

    Args:
        out: the page's path. The default is the run's `report.html`.
        overwrite: replace `out` if it exists.
    """
    run, default_path = Run(directory), directory / REPORT
    if out is not None and Path(out).expanduser().resolve() != default_path.resolve():
        path = _check_page_path(out, overwrite)
        write_text(path, render_run(run))
        return path
    run.work_dir.check_outputs([default_path], ', or give --out')
    page = render_run(run)
    with run.work_dir.record_writes():
        write_text(default_path, page)
    return default_path


def write_comparison(directories: Sequence[Path], out: str | Path, overwrite: bool = False) -> Path:
    """Write a page that compares the runs in `directories` to `out`, and return its path."""
    path = _check_page_path(out, overwrite)
    write_text(path, render_comparison(directories))
    return path


def _check_page_path(out: str | Path, overwrite: bool) -> Path:
    if Path(out).suffix.lower() not in ('.html', '.htm'):
        raise InputError(f'--out must name an .html file, not {out}.')
    return check_output_file(out, overwrite)
