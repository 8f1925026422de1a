"""The interface of a task's evaluation on labeled data."""

from pathlib import Path
from typing import Any, Protocol


class Evaluator(Protocol):
    """Scores the runner's model. Nothing that trains has a reference to it.

    Attributes:
        name: the main metric's name.
        rule: how that metric is computed.
        suffix: the extension of the predictions file.
    """

    name: str
    rule: str
    suffix: str

    def describe(self) -> dict[str, Any]:
        """Return a summary of the data."""

    def evaluate(self) -> dict[str, float]:
        """Return `<name>` and `<name>/<class>` in percent, and the config's other metrics."""

    def write_predictions(self, path: Path) -> None:
        """Save the predictions of the last `evaluate`."""

    def write_stage_files(self, path: Path) -> None:
        """Save those predictions as a run's file `path`, with what its report needs of them."""

    def draw_predictions(self, output_directory: Path) -> None:
        """Save the images with the predictions of the last `evaluate` drawn on them."""
