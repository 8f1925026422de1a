"""Running `mmreclip.adapt` in one process per device, through torchrun."""

import ast
import tempfile
from pathlib import Path
from typing import Any

from mmreclip.engine.config.serialization import convert_to_builtin
from mmreclip.errors import InputError
from mmreclip.utils.files import read_text, write_text

RANK_MODULE = 'mmreclip.cli.rank'
RENDEZVOUS = ('--rdzv-backend=c10d', '--rdzv-endpoint=127.0.0.1:0', '--local-addr=127.0.0.1')


def launch_ranks(process_count: int, flags: dict[str, Any]) -> None:
    """Call `adapt(**flags)` in each process. If one fails, torchrun terminates the others.

    The processes do not import the caller's script, which therefore needs no `__main__` guard.
    """
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    with tempfile.TemporaryDirectory() as directory:
        # A file, since 25,000 class names exceed the length limit of an argument.
        path = Path(directory, 'flags.txt')
        write_text(path, ascii(convert_to_builtin(flags)))
        read_flags(path)  # fails before any process starts
        try:
            torchrun.main(
                [*RENDEZVOUS, f'--nproc-per-node={process_count}', '-m', RANK_MODULE, str(path)]
            )
        except ChildFailedError:
            raise InputError(
                'a process failed with the error above. Add --resume to continue the run.'
            ) from None


def read_flags(path: Path) -> dict[str, Any]:
    """Return the keywords that `launch_ranks` wrote to `path`."""
    try:
        return ast.literal_eval(read_text(path))
    except (ValueError, SyntaxError) as error:
        raise InputError(
            'With --devices above 1, --cfg-options takes only literals: text, finite numbers, '
            'lists and dicts. Name a class by its registered name.'
        ) from error
