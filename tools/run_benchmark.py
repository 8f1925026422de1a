"""Run all of a classification benchmark's pairs, and print the table. Run with --help for flags."""

from mmreclip.cli.errors import report_errors
from mmreclip.errors import translate_import_errors

if __name__ == '__main__':
    with report_errors():
        with translate_import_errors('pip install ".[clip]"'):
            from mmreclip.cli.tools import run_benchmark_tool
        run_benchmark_tool()
