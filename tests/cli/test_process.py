"""`mmreclip predict` as a process, which exits without the interpreter's teardown."""

import subprocess
import sys

import pytest

from tests.cli.conftest import run_cli
from tests.processes import ENV

# `main` stands in for a command whose libraries register exit handlers.
SCRIPT = """
import atexit, sys
from mmreclip.cli import process

def main():
    atexit.register(print, 'handler')
    print('output')
    {last_statement}

process.main = main
process.run_program()
"""


def run_python(*arguments):
    environment = {**ENV, 'PYTHONUNBUFFERED': ''}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ('last_statement', 'expected_code'), [('pass', 0), ('sys.exit(130)', 130), ('1 / 0', 1)]
)
def test_exit_code_buffered_output_and_exit_handlers_are_kept(last_statement, expected_code):
    result = run_python('-c', SCRIPT.format(last_statement=last_statement), 'predict')
    assert (result.returncode, result.stdout) == (expected_code, 'output\nhandler\n')


def test_the_program_writes_the_same_file_as_main(detector_run, tmp_path):
    arguments = ['predict', detector_run, detector_run.parent / 'foggy_val', '--out']
    run_cli(*arguments, tmp_path / 'expected.json')
    result = run_python('-m', 'mmreclip', *arguments, tmp_path / 'actual.json')
    assert result.returncode == 0 and result.stdout.startswith('Wrote ')
    assert (tmp_path / 'actual.json').read_text() == (tmp_path / 'expected.json').read_text()
