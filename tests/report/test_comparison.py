"""`mmreclip report` with several runs, and with `--out`."""

import html

import pytest

from mmreclip.engine.target_labels import TARGET_LABELS, TargetLabelFiles
from mmreclip.report import write_report
from mmreclip.storage.checkpoint import write_checkpoint
from mmreclip.storage.results import Results
from mmreclip.storage.run_files import FRAMES
from tests.cli.conftest import run_cli
from tests.formats.samples import SAMPLE_ROOT
from tests.report.runs import (
    get_section,
    list_images,
    list_rows,
    write_classifier_run,
    write_detector_run,
    write_images,
)

TRUTH = ['cat', 'cat', 'dog', 'dog', 'owl', 'owl']
NAMES = ['cat', 'dog', 'dog', 'cat', 'owl', 'cat']  # correct on images 0, 2 and 4
LEFT, RIGHT = (10, 10, 50, 50), (120, 20, 180, 80)


@pytest.fixture
def compare_runs(tmp_path):
    def read_comparison(*runs):
        run_cli('report', *runs, '--out', tmp_path / 'comparison.html')
        return html.unescape((tmp_path / 'comparison.html').read_text())

    return read_comparison


@pytest.fixture
def first(paths, tmp_path):
    return write_classifier_run(tmp_path / 'first', paths, NAMES, truth=TRUTH)


def test_classifiers_are_compared_by_image_and_class_name_in_any_order(
    first, paths, tmp_path, compare_runs
):
    names, truth = (
        [name.upper() for name in reversed(each)]
        for each in (['dog', 'cat', 'dog', 'dog', 'owl', 'cat'], TRUTH)
    )
    second = write_classifier_run(
        tmp_path / 'second', paths[::-1], names, truth=truth, classes=['OWL', 'CAT', 'DOG']
    )
    page = compare_runs(first, second)
    assert 'class="warning"' not in page
    assert list_rows(get_section(page, 'classes'))[0] == ['cat', '50.0', '66.7', '+16.7']
    validation, target = (get_section(page, name) for name in ('validation', 'target'))
    assert list_rows(validation) == [['first', '50.0%', '0', '0'], ['second', '66.7%', '2', '1']]
    assert list_rows(target)[1][:2] == ['second', '50.0%']
    assert sorted(list_images(validation)) == sorted(list_images(target)) == [0, 1, 3]


def test_detectors_differ_where_a_box_or_an_object_is_not_shared(paths, tmp_path, compare_runs):
    truth = [[(LEFT, 0, False)]] * 5
    found, shifted, extra = (LEFT, 0, 0.9), ((12, 12, 52, 52), 0, 0.7), (RIGHT, 1, 0.8)
    boxes = dict(
        first=[[found], [], [found], [found, extra], [(LEFT, 0, 0.55)]],
        second=[[shifted], [found], [found, extra], [found, extra], [(LEFT, 0, 0.55)]],
    )
    page = compare_runs(
        write_detector_run(tmp_path / 'first', paths[:5], boxes['first'], truth),
        write_detector_run(tmp_path / 'second', paths[:5], boxes['second'], truth, threshold=0.6),
    )
    validation, target = (get_section(page, name) for name in ('validation', 'target'))
    assert list_rows(validation) == [
        ['first', '80.2', '4', '0', '0', '1'],
        ['second', '100.0', '4', '1', '1', '2'],
    ]
    assert list_rows(target) == [['first', '5', '1', '20%'], ['second', '6', '2', '20%']]
    assert sorted(list_images(validation)) == sorted(list_images(target)) == [1, 2, 4]


def test_detectors_with_different_classes_are_compared_on_the_shared_ones(
    paths, tmp_path, compare_runs
):
    page = compare_runs(
        write_detector_run(tmp_path / 'all', paths[:2], [[(LEFT, 1, 0.9), (RIGHT, 0, 0.9)], []]),
        write_detector_run(tmp_path / 'one', paths[:2], [[(LEFT, 0, 0.9)]] * 2, classes=['dog']),
    )
    assert 'one lacks cat, owl' in page
    assert list_images(get_section(page, 'target')) == [1]


def test_detectors_are_compared_on_the_validation_images_that_they_share(
    paths, tmp_path, compare_runs
):
    truth, found = [[(LEFT, 0, False)]] * 3, [(LEFT, 0, 0.9)]
    page = compare_runs(
        write_detector_run(tmp_path / 'first', paths[:3], [[], found, []], truth),
        write_detector_run(tmp_path / 'second', paths[1:4], [found, found, []], truth),
    )
    assert 'The scores of second cannot be compared with those of first' in page
    assert 'different validation images. Differences are shown on the 2 that they share' in page
    assert list_images(get_section(page, 'validation')) == [2]


@pytest.mark.parametrize('change', ['labels', 'classes', 'images'])
def test_scores_on_other_data_get_no_change(first, paths, tmp_path, compare_runs, change):
    arguments = (
        dict(paths=paths, names=TRUTH, truth=TRUTH)
        | dict(
            labels=dict(truth=TRUTH[::-1]),
            classes=dict(classes=['cat', 'dog', 'owl', 'fox']),
            images=dict(paths=write_images(tmp_path / 'foggy', 6)),  # with the same file names
        )[change]
    )
    page = compare_runs(first, write_classifier_run(tmp_path / 'second', **arguments))
    assert 'The scores of second cannot be compared with those of first' in page
    assert not any(text in page for text in ('class="up"', 'class="down"', 'id="validation"'))
    assert ('No two runs have saved predictions' in page) == (change == 'images')


def test_one_run_on_other_data_leaves_the_others_compared(first, paths, tmp_path, compare_runs):
    other_paths = write_images(tmp_path / 'foggy', 6)
    page = compare_runs(
        write_classifier_run(tmp_path / 'a/run', other_paths, TRUTH, truth=TRUTH),
        first,
        write_classifier_run(tmp_path / 'b/run', paths, TRUTH, truth=TRUTH),
        write_classifier_run(tmp_path / 'unscored', paths, TRUTH),
    )
    assert 'The scores of a/run cannot be compared with those of first, b/run' in page
    assert [row[0] for row in list_rows(get_section(page, 'validation'))] == ['first', 'b/run']
    assert len(list_rows(get_section(page, 'target'))) == 3


@pytest.mark.parametrize('digest', ['same', 'other'])
def test_runs_share_the_frames_of_the_same_video(tmp_path, compare_runs, digest):
    runs = [
        write_classifier_run(directory, write_images(directory / FRAMES / name, 6), names)
        for directory, name, names in [
            (tmp_path / 'a', 'same', NAMES),
            (tmp_path / 'b', digest, TRUTH),
        ]
    ]
    assert ('The runs differ on 3 of 6 images' in compare_runs(*runs)) == (digest == 'same')


def test_both_pages_name_the_files_of_target_labels(first, paths, tmp_path, compare_runs):
    results, files = Results.read(first), [tmp_path / name for name in ('a.csv', 'b.csv')]
    for file in files:
        file.touch()
    results.protocol[TARGET_LABELS] = TargetLabelFiles(path=list(map(str, files))).describe(2, {})
    results.write(first)
    second = write_classifier_run(tmp_path / 'second', paths, NAMES)
    expected = ['Labeled target', f'2 images in {files[0]}, {files[1]}']
    for page in (write_report(first).read_text(), compare_runs(first, second)):
        assert expected in [row[:2] for row in list_rows(page)]


@pytest.mark.parametrize('task', ['classifier', 'detector'])
def test_runs_of_the_first_release_are_compared(compare_runs, task):
    page = compare_runs(
        *(SAMPLE_ROOT / f'v1/runs/{name}_{task}' for name in ('robust', 'fine_tuned'))
    )
    assert 'class="warning"' not in page
    assert 'Changes are relative to' in page
    assert len(list_rows(get_section(page, 'target'))) == 2
    assert ('id="validation"' in page) == (task == 'classifier')  # a detector saved no matches


def test_only_differing_settings_are_listed_without_credentials(
    first, paths, tmp_path, compare_runs
):
    second = write_classifier_run(tmp_path / 'second', paths, NAMES)
    for run, weights in ((first, None), (second, 'https://me:secret@host.invalid/a.pt?secret')):
        state = dict(setup=dict(model=dict(name='ViT', weights=weights)), run=dict(seed=0))
        write_checkpoint(run / 'adapted.safetensors', state)
    rows = list_rows(get_section(compare_runs(first, second), 'settings'))
    assert rows == [['model.weights', '-', 'https://host.invalid/a.pt']]


def test_bad_arguments_are_refused_and_nothing_is_written(first, paths, tmp_path):
    detector = write_detector_run(tmp_path / 'boxes', paths[:1], [[]])
    out = ['--out', tmp_path / 'out.html']
    for arguments, message in [
        ([first, detector, *out], 'first is a classifier and .*boxes is a detector'),
        ([first, first / '../first', *out], 'given twice'),
        ([first, paths[0].parent, *out], 'holds no finished run'),
        ([first, tmp_path / 'typo', *out], 'typo does not exist'),
        ([first] * 13 + out, 'at most 12 runs'),
        ([first, detector], 'needs --out'),
        ([first, '--out', first / 'results.json', '--overwrite'], r'must name an \.html file'),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_cli('report', *arguments)
    assert not list(tmp_path.rglob('*.html'))


@pytest.mark.parametrize('run_count', [1, 2])
def test_out_is_replaced_only_with_overwrite(paths, tmp_path, run_count):
    runs = [write_detector_run(tmp_path / f'{n}', paths[:1], [[]]) for n in range(run_count)]
    out = tmp_path / 'mine.html'
    out.write_text('mine')
    with pytest.raises(SystemExit, match='exists already'):
        run_cli('report', *runs, '--out', out)
    assert out.read_text() == 'mine'
    run_cli('report', *runs, '--out', out, '--overwrite')
    assert 'mmreclip</title>' in out.read_text()
    assert list(tmp_path.rglob('*.html')) == [out]
