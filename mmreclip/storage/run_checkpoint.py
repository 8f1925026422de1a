"""Opening the checkpoint that a run directory, checkpoint path or adapter path refers to."""

from pathlib import Path
from typing import Any, NamedTuple

from mmreclip.errors import InputError
from mmreclip.storage.checkpoint import SUFFIX, read_checkpoint, write_checkpoint
from mmreclip.storage.work_dir import WorkDir
from mmreclip.utils.files import require_path

ADAPTER_KEYS = ('name', 'model', 'setup')  # the entries that inference needs


class Checkpoint(NamedTuple):
    """A checkpoint or exported adapter. Using one runs no config and unpickles nothing."""

    path: Path
    state: dict[str, Any]

    @classmethod
    def open(cls, run: str | Path) -> 'Checkpoint':
        """Open a file, or the last checkpoint in a finished run's directory."""
        path = require_path(run, 'The run')
        if path.is_dir():
            latest, errors = WorkDir(path).find_latest_checkpoint()
            if latest is None:
                raise InputError(
                    ' '.join(errors) or f"{path} holds no run. Give a run's --work-dir."
                )
            state = read_checkpoint(latest)
            if state['loop']['epoch'] < len(state['run']['stages']):
                raise InputError(
                    f'{" ".join(errors)} The run in {path} has not finished. '
                    f'Continue it with --resume, or give {latest} to use that checkpoint.'.strip()
                )
            return cls(latest, state)
        return cls(path, read_checkpoint(path))

    @property
    def task(self) -> str:
        return self.state['setup']['task']

    def export_adapter(self, output_path: Path) -> None:
        """Write the model without the optimizer and loop state."""
        if output_path.suffix != SUFFIX:
            raise InputError(f'An adapter is a {SUFFIX} file, not {output_path.name}.')
        write_checkpoint(output_path, {key: self.state[key] for key in ADAPTER_KEYS})
