"""Adapt a model as a config specifies. Run with --help for the flags."""

from mmreclip.cli.errors import report_errors
from mmreclip.errors import translate_import_errors

if __name__ == '__main__':
    with report_errors():
        with translate_import_errors('pip install ".[all]"'):
            from mmreclip.cli.tools import run_train_tool
        run_train_tool()
