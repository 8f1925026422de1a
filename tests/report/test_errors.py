"""Precision, recall and errors in the report of one run."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmreclip import InputError
from mmreclip.report import write_report
from mmreclip.report.statistics import Outcomes, compute_class_curves
from mmreclip.storage.run_files import list_outputs
from mmreclip.storage.work_dir import MANIFEST, WorkDir
from mmreclip.utils.class_map import IGNORE_INDEX
from tests.report.runs import (
    get_section,
    list_images,
    list_rows,
    write_classifier_run,
    write_detector_run,
)

LEFT, RIGHT, NEAR_LEFT = (10, 10, 50, 50), (120, 20, 180, 80), (30, 10, 70, 50)
CAT, DOG, OWL = range(3)
# Each image's (true boxes, predictions). The threshold is 0.5.
SCENES = [
    ([(RIGHT, IGNORE_INDEX, True), (LEFT, CAT, False)], [(LEFT, CAT, 0.9), (RIGHT, OWL, 0.9)]),
    ([(LEFT, CAT, False)], [(LEFT, CAT, 0.7), (LEFT, CAT, 0.8)]),  # a duplicate
    ([(LEFT, CAT, False)], [(LEFT, DOG, 0.6)]),  # the wrong class
    ([(LEFT, CAT, False), (RIGHT, DOG, False)], [(NEAR_LEFT, CAT, 0.95), (RIGHT, DOG, 0.3)]),
    ([], [(RIGHT, DOG, 0.55), (LEFT, DOG, 0.1)]),
    ([], []),
]


@pytest.fixture
def detector_run(paths, tmp_path):
    truth, boxes = zip(*SCENES, strict=True)
    return write_detector_run(tmp_path / 'run', paths, boxes, truth)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=20), st.integers(1, 3))
def test_a_curve_equals_a_sweep_over_score_thresholds(predictions, missing_count):
    scores, is_correct = np.array(predictions, int).reshape(-1, 2).T
    true_count = is_correct.sum() + missing_count
    points = [
        (is_correct[scores >= threshold].sum() / true_count, is_correct[scores >= threshold].mean())
        for threshold in scores
    ]
    expected = [
        max((precision for recall, precision in points if recall >= minimum), default=0)
        for minimum in np.linspace(0, 1, 101)
    ]
    outcomes = Outcomes(np.zeros_like(scores), scores, is_correct > 0, np.zeros(true_count, int))
    assert compute_class_curves(outcomes)[0] == pytest.approx(expected)


def test_a_detectors_errors_are_counted_by_class_and_by_cause(detector_run):
    section = get_section(write_report(detector_run).read_text(), 'errors')
    assert list_rows(section) == [
        ['All classes', '2', '3', '4', '33.3%', '40.0%'],
        ['cat', '2', '2', '2', '50.0%', '50.0%'],
        ['dog', '0', '1', '2', '0.0%', '0.0%'],
        ['Miss: its box is below the threshold', '1'],
        ['Miss: no matching box at any score', '2'],
        ['False alarm: a second box on an object', '1'],
        ['False alarm: the wrong class', '1'],
        ['False alarm: poorly located (IoU from 0.1)', '1'],
        ['False alarm: no object of its class there', '1'],
        ['cat', 'dog', '1'],
    ]
    assert list_images(section)[:2] == [3, 2]
    assert sorted(list_images(section)) == [1, 2, 3, 4]


def test_the_area_under_the_drawn_mean_curve_is_the_runs_ap50(detector_run):
    page = write_report(detector_run).read_text()
    points = re.search(r'points="(.*?)"', get_section(page, 'curves'))[1].split()
    area = np.mean([100 - float(point.split(',')[1]) for point in points])
    score = float(re.search(r'<b>([\d.]+)</b>', page)[1])
    assert 0 < score < 100
    assert area == pytest.approx(score, abs=0.1)


def test_a_detector_without_any_box_has_only_misses(paths, tmp_path):
    run = write_detector_run(tmp_path / 'run', paths[:1], [[]], [[(LEFT, CAT, False)]])
    rows = list_rows(get_section(write_report(run).read_text(), 'errors'))
    assert rows[0] == ['All classes', '0', '1', '0', '-', '0.0%']


def test_a_classifiers_errors_are_counted_and_shown(paths, tmp_path):
    names, truth = ['cat', 'dog', 'dog', 'dog', 'cat', 'owl'], ['cat'] * 3 + ['dog', 'owl', 'owl']
    run = write_classifier_run(tmp_path / 'run', paths, names, truth=truth)
    section = get_section(write_report(run).read_text(), 'errors')
    assert list_rows(section) == [
        ['All classes', '3', '3', '3', '50.0%', '50.0%'],
        ['cat', '1', '2', '1', '50.0%', '33.3%'],
        ['dog', '1', '0', '2', '33.3%', '100.0%'],
        ['owl', '1', '1', '0', '100.0%', '50.0%'],
        ['cat', 'dog', '2'],
        ['owl', 'cat', '1'],
    ]
    assert sorted(list_images(section)) == [1, 2, 4]


def test_a_run_without_matches_has_no_error_sections(detector_run):
    (detector_run / 'predictions/adapted.npz').unlink()
    page = write_report(detector_run).read_text()
    assert re.findall(r'<h2 id="(\w+)"', page) == [
        'classes',
        'compared',
        'gallery',
        'health',
        'data',
    ]


def test_matches_are_run_files_with_or_without_a_manifest(detector_run):
    path, other = (detector_run / f'predictions/{name}.npz' for name in ('adapted', 'zero_shot'))
    np.savez(other, mine=np.zeros(1))
    assert path in list_outputs(detector_run, 'detection', ['adapted'], [], range(0))
    (detector_run / MANIFEST).unlink()
    assert WorkDir(detector_run).is_owned(path)
    assert WorkDir(detector_run).is_foreign(other)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r'adapted\.npz is damaged'):
        write_report(detector_run)


@pytest.mark.parametrize('has_manifest', [True, False])
def test_an_edited_file_is_named_and_not_used(paths, tmp_path, has_manifest):
    run = write_classifier_run(tmp_path / 'run', paths, ['cat'] * 6, truth=['dog'] * 6)
    path = run / 'predictions/adapted.csv'
    path.write_text(path.read_text().replace(',dog', ',wolf'))
    if not has_manifest:
        (run / MANIFEST).unlink()
    page = write_report(run).read_text()
    assert 'predictions/adapted.csv has changed since the run wrote it' in page
    assert 'id="errors"' not in page
