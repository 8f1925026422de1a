"""Ending a command with one message instead of a traceback."""

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mmreclip.errors import DivergedError, InputError, InstallError

_FILE_SYSTEM_ERRORS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS),
    *(errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
)


@contextmanager
def report_errors() -> Iterator[None]:
    """Exit with a one-line message on input, installation, divergence and file system errors."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # unencodable characters must not raise
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:  # mmengine wraps a failed `custom_imports` in its own error
            if isinstance(cause, InputError | InstallError | DivergedError):
                # A DataLoader worker prepends its traceback to the message.
                sys.exit(f'error: {str(cause).rpartition("errors.InputError: ")[2].strip()}')
            if isinstance(cause, OSError) and cause.errno in _FILE_SYSTEM_ERRORS:
                sys.exit(f'error: {cause}. What was saved is intact. Fix that, and run again.')
            cause = cause.__cause__ or cause.__context__
        raise
