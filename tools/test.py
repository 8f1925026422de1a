"""Score a model on labelled data. Run with --help for the flags."""

from mmreclip.cli.exits import plain_errors
from mmreclip.errors import needs

if __name__ == '__main__':
    with plain_errors():
        with needs('pip install ".[all]"'):
            from mmreclip.cli.tools import test
        test()
