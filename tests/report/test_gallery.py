"""Which images a report shows, and how large it gets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmreclip.classification.evaluation.outputs import write_labels
from mmreclip.report import write_report
from mmreclip.report.gallery import select_images
from mmreclip.report.rendering import TASK_REPORTS
from mmreclip.report.thumbnails import render_thumbnails
from mmreclip.storage.work_dir import WorkDir
from tests.report.runs import (
    get_section,
    list_images,
    write_classifier_run,
    write_detector_run,
    write_images,
)

OUTLIER_SCORES = [0.0, 0.6, 0.5, 0.99, 0.2, 0.7]


@given(st.lists(st.integers(0, 5), max_size=60), st.integers(1, 70), st.booleans())
def test_the_selection_fills_its_limit_and_balances_the_classes(labels, max_count, is_spread):
    labels, indices = np.array(labels, int), np.arange(len(labels))
    selected = select_images(indices, labels, indices, max_count, is_spread)
    assert len(set(selected)) == len(selected) == min(max_count, len(labels))
    counts, totals = (np.bincount(each, minlength=6) for each in (labels[selected], labels))
    assert ((counts >= counts.max() - 1) | (counts == totals)).all()


def test_the_selection_takes_the_highest_priorities_or_covers_their_range():
    indices, labels = np.arange(101), np.zeros(101, int)
    assert select_images(indices, labels, indices, 3) == [100, 99, 98]
    assert select_images(indices, labels, indices, 5, is_spread=True) == [50, 100, 0, 75, 25]


def test_a_thumbnail_of_noise_stays_within_its_byte_limit(tmp_path):
    (path,) = map(str, write_images(tmp_path, 1, (720, 720)))
    for task_report in TASK_REPORTS.values():
        limits = task_report.thumbnail_limits
        byte_count = len(render_thumbnails([path], limits)[path].uri.partition(',')[2]) * 3 / 4
        assert limits.max_bytes / 2 < byte_count <= limits.max_bytes + 2


def test_the_page_size_stops_growing_with_images_and_classes(paths, tmp_path):
    sizes = []
    for count in (1100, 3300):
        classes = [f'{index:04}' * (count // 50) for index in range(count)]
        run = write_classifier_run(
            tmp_path / f'{count}',
            paths[:1] * count,
            classes,
            truth=classes[1:] + classes[:1],
            classes=classes,
            outlier_score=[0.9] * count,
        )
        sizes.append(write_report(run).stat().st_size)
    assert sizes[1] < 1.01 * sizes[0] < 7e6


def test_a_panel_draws_a_bounded_number_of_boxes(paths, tmp_path):
    boxes = [((0, 0, 9, 9), 0, 0.5 + index / 1000) for index in range(400)]
    page = write_report(write_detector_run(tmp_path / 'run', paths[:1], [boxes])).read_text()
    section = get_section(page, 'gallery')
    assert '400 detected' in section
    assert section.count('class="box') == 100
    assert 'cat 0.90' in section


def test_outliers_have_a_section_and_are_not_reviewed(paths, tmp_path):
    run = write_classifier_run(tmp_path / 'run', paths, ['cat'] * 6, outlier_score=OUTLIER_SCORES)
    page = write_report(run).read_text()
    assert '3 of 6 target images have an outlier score above 0.5' in page
    assert list_images(get_section(page, 'outliers')) == [3, 5, 1]
    assert list_images(get_section(page, 'check')) == [0, 2, 4]


def test_outliers_need_the_column_in_the_predictions_or_the_pseudo_labels(paths, tmp_path):
    run = write_classifier_run(tmp_path / 'run', paths, ['cat'] * 6)
    assert 'id="outliers"' not in write_report(run).read_text()
    columns = dict(taught=[1, 0, 1, 0, 1, 0], outlier_score=OUTLIER_SCORES)
    with WorkDir(run).record_writes():
        write_labels(run / 'pseudo_labels.csv', paths, ['dog'] * 6, [1] * 6, **columns)
    section = get_section(write_report(run).read_text(), 'outliers')
    assert 'Training left out 3' in section
    assert list_images(section) == [3, 5, 1]
