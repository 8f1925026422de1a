"""Progress on a terminal and in a redirected log."""

import re
import sys
from itertools import count

import tqdm.std

from mmreclip.utils.progress import track_progress


def test_a_short_loop_writes_nothing_to_a_log(capsys):
    assert list(track_progress(range(3), 'Reading')) == [0, 1, 2]
    assert capsys.readouterr() == ('', '')


def test_a_long_loop_writes_occasional_plain_lines_to_a_log(capsys, monkeypatch):
    monkeypatch.setattr(tqdm.std, 'time', count().__next__)
    list(track_progress(range(100), 'Reading'))
    assert re.fullmatch(r'(Reading: \d+/100, [\d:]+ left\n){2,9}', capsys.readouterr().err)


def test_a_terminal_gets_a_bar_that_is_erased(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, 'isatty', lambda: True)
    list(track_progress(range(3), 'Reading [a]'))
    assert re.fullmatch(r'\rReading \[a\]:.*0/3.*\r +\r', capsys.readouterr().err)
