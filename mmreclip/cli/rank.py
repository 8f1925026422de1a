"""One process of `mmreclip adapt --devices N`. Its argument is the file that holds the flags."""

import sys
from pathlib import Path

from mmreclip.apis.adaptation import adapt
from mmreclip.apis.launcher import read_flags
from mmreclip.cli.errors import report_errors

if __name__ == '__main__':
    with report_errors():
        adapt(**read_flags(Path(sys.argv[1])))
