"""The files that scoring a checkpoint writes."""

import os
from pathlib import Path

from mmreclip.engine.evaluator import Evaluator
from mmreclip.errors import InputError
from mmreclip.storage.manifest import Manifest
from mmreclip.storage.results import RESULTS_FILE, Results
from mmreclip.storage.run_files import CONFIG
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.drawn_images import check_drawing_directory
from mmreclip.utils.files import check_output_file, use_publisher

MANIFEST = '.mmreclip-test-outputs.json'  # lists the files that were written for --out


class EvaluationOutputs:
    """Validates the output paths on construction, so that no scoring is wasted.

    Args:
        out: the predictions file, if any.
        show_dir: the directory for drawn images, if any.
    """

    def __init__(
        self, work_dir: WorkDir, evaluator: Evaluator, out: str | None, show_dir: str | None
    ) -> None:
        self.work_dir, self.evaluator = work_dir, evaluator
        self.manifest = Manifest(work_dir.path / MANIFEST)
        self.predictions_path = self._check_predictions_path(out) if out else None
        inputs = [evaluator.describe()['path']] if show_dir else []
        self.drawing_directory = show_dir and check_drawing_directory(
            show_dir, inputs, '--show-dir'
        )

    def write(self, results: Results, log_directory: Path) -> Path:
        """Write the outputs, and return the path of `results.json`.

        That goes next to the log, and also into a work directory that holds no run.
        """
        work_dir, directory = self.work_dir, log_directory
        results.write(directory)
        is_in_use = work_dir.is_owned(work_dir.path / CONFIG) or work_dir.contains_run()
        if not is_in_use and not work_dir.is_foreign(work_dir.path / RESULTS_FILE):
            directory = work_dir.path
            with work_dir.record_writes():
                results.write(directory)
        if self.predictions_path:
            with use_publisher(self.manifest.publish):
                self.evaluator.write_predictions(self.predictions_path)
        if self.drawing_directory:
            self.evaluator.draw_predictions(self.drawing_directory)
        return directory / RESULTS_FILE

    def _check_predictions_path(self, out: str) -> Path:
        if not out.lower().endswith(self.evaluator.suffix):
            raise InputError(f'--out must name a {self.evaluator.suffix} file, not {out}.')
        path = check_output_file(out, overwrite=True)
        if os.path.lexists(path) and not self.manifest.is_unchanged(path):
            raise InputError(
                f'--out would replace {path}, which is not the unchanged output of a test in this '
                'work directory. Choose another name, or delete the file.'
            )
        return path
