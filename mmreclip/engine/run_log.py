"""Recording what happens in a run, both in its log file and in its `Results`."""

import logging
import math
from typing import Any

from torch import Tensor

from mmreclip.engine.evaluator import Evaluator
from mmreclip.errors import format_truncated_list
from mmreclip.storage.results import Results


class RunLog:
    """Writes each event to `logger`, and keeps it in `results`."""

    def __init__(self, results: Results, logger: logging.Logger) -> None:
        self.results, self.logger = results, logger

    def add_warning(self, message: str) -> None:
        if message not in self.results.warnings:
            self.results.warnings.append(message)
            self.logger.warning(message)

    def add_note(self, message: str) -> None:
        """Record a decision that the run made by itself."""
        if message not in self.results.notes:
            self.results.notes.append(message)
            self.logger.info(message)

    def record_dataset(self, role: str, summary: dict[str, Any]) -> None:
        """Record the summary of the 'source', 'target' or 'evaluation' data."""
        self.results.protocol[role] = summary
        self.logger.info(f'{role}: {summary["images"]} images in {summary["path"]}')
        for note in summary.get('notes', ()):
            self.add_note(f'{role}: {note}')
        for reason, names in summary.get('skipped', {}).items():
            self.add_warning(f'{role}: {reason} ({len(names)}): {format_truncated_list(names)}')

    def record_evaluator(self, evaluator: Evaluator) -> None:
        self.results.metric, self.results.protocol['rule'] = evaluator.name, evaluator.rule
        self.record_dataset('evaluation', evaluator.describe())

    def record_scores(self, stage_name: str, metrics: dict[str, float]) -> None:
        self.results.add_stage(stage_name, metrics, tuple(self.results.classes))
        self.logger.info('\n' + self.results.format_table())

    def record_pseudo_labels(self, key: str, class_counts: Tensor, empty_reason: str) -> None:
        """Record the (K,) selected label counts, and warn with `empty_reason` if all are 0."""
        counts = dict(zip(self.results.classes, class_counts.tolist(), strict=True))
        self.results.pseudo_labels[key] = counts
        entries = [f'{name} {count}' for name, count in counts.items()]
        self.logger.info(f'Pseudo-labels ({key}): {format_truncated_list(entries, 100)}')
        if not class_counts.any():
            self.add_warning(f'No pseudo-labels ({key}): {empty_reason}')

    def record_loss(self, stage_name: str, step: int, loss: float) -> None:
        if math.isfinite(loss):  # under --amp a batch may overflow, and is then skipped
            self.results.losses.setdefault(stage_name, []).append([step, loss])
