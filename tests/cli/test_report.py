"""The reports of trained runs. `tests/report` checks their content on chosen predictions."""

import html
import re
import shutil

import pytest

from mmreclip.report import write_report
from mmreclip.storage.results import Results
from mmreclip.storage.work_dir import MANIFEST
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli
from tests.report.browser import launch_browser, open_page
from tests.report.runs import get_section, list_rows

COMMON_SECTIONS = {'classes', 'compared', 'gallery', 'health', 'training', 'check', 'data'}
SECTIONS = {
    'run': {*COMMON_SECTIONS, 'stages', 'curves', 'errors'},
    'dapl': {*COMMON_SECTIONS, 'stages', 'curves', 'errors', 'figures'},
    'reclip': {*COMMON_SECTIONS, 'figures'},
}


def test_the_page_is_complete_and_self_contained(any_run):
    page = (any_run / 'report.html').read_text()
    has_outlier_scores = any('outlier_score' in path.read_text() for path in any_run.rglob('*.csv'))
    expected = SECTIONS[any_run.name] | ({'outliers'} if has_outlier_scores else set())
    assert set(re.findall(r' id="(\w+)"', page)) == expected
    sources = re.findall(r'(?:src|href)="([^"]{0,11})', page)
    assert len(sources) > 8
    assert set(sources) == {'data:image/'}
    assert 'heuristics' in page
    assert ('Confusion matrix' in page) == (any_run.name == 'dapl')
    assert ('Suggested threshold' in page) == (any_run.name == 'run')
    assert page.count('<script') == 1
    assert all(name in html.unescape(page) for name in SPECIAL_CHARACTER_NAMES)


def test_a_browser_renders_names_as_text_and_loads_every_image(detector_run, dapl_run, reclip_run):
    with launch_browser() as browser:
        for run in (detector_run, dapl_run, reclip_run):
            with open_page(browser, run / 'report.html', width=400) as page:
                assert page.evaluate('[...document.images].every(image => image.naturalWidth)')
                assert page.evaluate('document.documentElement.scrollWidth') <= 400
                cells = page.locator('td:first-child').all_text_contents()
                assert set(SPECIAL_CHARACTER_NAMES) <= set(cells)


def test_a_detector_and_its_copy_have_the_runs_ap50_and_no_differences(detector_run, tmp_path):
    copy = shutil.copytree(detector_run, tmp_path / 'copy')
    run_cli('report', detector_run, copy, '--out', tmp_path / 'out.html')
    page = (tmp_path / 'out.html').read_text()
    expected = Results.read(detector_run).stages['adapted']['score']
    scores = [float(row[1]) for row in list_rows(get_section(page, 'validation'))]
    assert scores == pytest.approx([expected] * 2, abs=0.051)
    assert page.count('The runs differ on 0 of') == 2
    assert 'id="settings"' not in page


def test_two_methods_are_compared_with_their_settings(dapl_run, reclip_run, tmp_path):
    run_cli('report', dapl_run, reclip_run, '--out', tmp_path / 'out.html')
    page = (tmp_path / 'out.html').read_text()
    assert ['dapl.joint_steps', '9', '-'] in list_rows(get_section(page, 'settings'))
    assert [row[0] for row in list_rows(get_section(page, 'target'))] == ['dapl', 'reclip']


@pytest.mark.parametrize('has_manifest', [True, False])
def test_a_moved_run_keeps_its_images_in_the_report_and_the_export(any_run, tmp_path, has_manifest):
    moved = shutil.copytree(any_run, tmp_path / 'at/another/depth/run')
    if not has_manifest:
        (moved / MANIFEST).unlink()
    page = write_report(moved).read_text()
    assert 'No image file' not in page
    assert page.count('<img') == (any_run / 'report.html').read_text().count('<img')
    suffix = next(any_run.glob('pseudo_labels.*')).suffix
    for name, directory in dict(original=any_run, moved=moved).items():
        run_cli('export', directory, '--out', tmp_path / f'{name}{suffix}')
    assert (tmp_path / f'moved{suffix}').read_text() == (tmp_path / f'original{suffix}').read_text()


def test_the_page_names_the_papers_weights_and_plots_validation_scores(tmp_path):
    results = Results(
        'accuracy',
        dict(adapted=dict(score=80.0, per_class={})),
        dict(rule='top-1 accuracy', evaluation=dict(images=3, path='val', skipped={})),
        finished='adapted',
        paper=dict(adapted=dict(score=94.4, weights='ViT-B <OpenAI>')),
    )
    results.write(tmp_path)
    page = write_report(tmp_path).read_text()
    assert 'from ViT-B &lt;OpenAI&gt;: 94.4' in page
    assert 'alt="Validation score"' not in page
    results.validation = [[10, 70.0], [20, 75.0]]
    results.write(tmp_path)
    assert 'alt="Validation score"' in write_report(tmp_path).read_text()
