import argparse

import pytest

from mmreclip.cli.options import OptionsAction


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        ('/data/my images (2)', '/data/my images (2)'),
        ('a {} photo of ', 'a {} photo of '),
        ('[traffic light, car]', ['traffic light', 'car']),
        ("['traffic light', 'car']", ['traffic light', 'car']),
        ('[ (1.0, False), (1.5, True) ]', [(1.0, False), (1.5, True)]),
        ('1e-3', 0.001),
    ],
)
def test_a_value_keeps_its_spaces(text, expected):
    parser = argparse.ArgumentParser()
    parser.add_argument('--options', nargs='+', action=OptionsAction)
    assert parser.parse_args(['--options', f'key={text}']).options == dict(key=expected)
