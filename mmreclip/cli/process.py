"""The entry point of the `mmreclip` program, with the settings that affect its whole process."""

import atexit
import gc
import os
import sys

from mmreclip.cli.main import main


def run_program() -> None:
    """Run the command in `sys.argv`. A caller that continues afterwards should use `main`."""
    if sys.argv[1:2] == ['predict']:
        _run_prediction()
    else:
        main()


def _run_prediction() -> None:
    """Run `mmreclip predict`, whose time for a few images is mostly startup and shutdown."""
    has_succeeded = False

    @atexit.register  # before any library's handler, so that it runs last
    def skip_teardown() -> None:
        """Exit without freeing thousands of modules, which takes over a second."""
        if has_succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    # torch reads this at its first allocation. Huge pages halve the time to load the weights.
    os.environ.setdefault('THP_MEM_ALLOC_ENABLE', '1')
    gc.set_threshold(100_000)  # by default the collector scans each imported module many times
    main()
    has_succeeded = True
