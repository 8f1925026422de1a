"""The pages in a real browser."""

import pytest

from mmreclip.report import write_comparison, write_report
from tests.report.browser import launch_browser, open_page
from tests.report.runs import IMAGE_SIZE, write_classifier_run, write_detector_run, write_images

CLASSES = [
    '</script><script>alert(1)</script>',
    '"><img src=x onerror=alert(1)>',
    '{{7*7}} {name} 猫',
]
LEFT, RIGHT = (10, 10, 50, 50), (120, 20, 180, 80)


@pytest.fixture(scope='module')
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope='module')
def classifier_report(paths, tmp_path_factory):
    names = [CLASSES[label] for label in (0, 1, 0, 1, 0, 2)]
    truth = [CLASSES[label] for label in (0, 0, 1, 1, 2, 2)]
    scores = [0.5, 0.9, 0.7, 0.4, 0.6, 0.8]
    directory = tmp_path_factory.mktemp('classifier') / 'run'
    return write_report(write_classifier_run(directory, paths, names, scores, truth, CLASSES))


def list_visible_images(gallery):
    names = gallery.locator('img:visible').evaluate_all('images => images.map(image => image.alt)')
    return [int(name[-8:-4]) for name in names]


def test_a_gallery_filters_by_class_and_sorts_by_score(browser, classifier_report):
    with open_page(browser, classifier_report) as page:
        gallery = page.locator('[data-name=gallery]')
        initial = list_visible_images(gallery)
        gallery.locator('[name=direction]').select_option(label='Highest score first')
        assert list_visible_images(gallery) == [1, 5, 2, 4, 0, 3]
        gallery.locator('[name=label]').select_option(label=CLASSES[0])
        assert list_visible_images(gallery) == [2, 4, 0]
        assert gallery.locator('output').inner_text() == '3 of 6 images'
        gallery.locator('[name=direction]').select_option(label='Lowest score first')
        assert list_visible_images(gallery) == [0, 4, 2]
        gallery.locator('[name=label]').select_option(label='All classes')
        gallery.locator('[name=direction]').select_option(index=0)
        assert list_visible_images(gallery) == initial
        page.get_by_role('link', name='Errors of the final model').click()
        assert page.locator(':target').get_attribute('id') == 'errors'

        errors = page.locator('[data-name=errors]')
        errors.locator('[name=label]').select_option(label=CLASSES[0])
        errors.locator('[name=kind]').select_option(label='Misses')
        assert list_visible_images(errors) == [1]
        errors.locator('[name=kind]').select_option(label='False alarms')
        assert sorted(list_visible_images(errors)) == [2, 4]


def test_without_javascript_all_images_show_and_no_controls(browser, classifier_report):
    with open_page(browser, classifier_report, java_script_enabled=False) as page:
        assert page.locator('[data-name=gallery] img:visible').count() == 6
        assert page.locator('select:visible').count() == 0


def test_boxes_lie_on_their_pixels_and_follow_the_class_filter(browser, paths, tmp_path):
    boxes = [[(LEFT, 0, 0.9), (RIGHT, 1, 0.6)], [(LEFT, 1, 0.7)], []]
    truth = [[(LEFT, 0, False)], [(LEFT, 1, False)], [(RIGHT, 2, False)]]
    report = write_report(write_detector_run(tmp_path / 'run', paths[:3], boxes, truth, CLASSES))
    with open_page(browser, report) as page:
        card = page.locator('[data-name=errors] .card:has(.missed)')
        widths = []
        for _ in range(2):
            image, box = (card.locator(name).bounding_box() for name in ('img', '.missed'))
            x1, y1 = box['x'] - image['x'], box['y'] - image['y']
            corners = x1, y1, x1 + box['width'], y1 + box['height']
            scale = IMAGE_SIZE[0] / image['width']
            assert [scale * value for value in corners] == pytest.approx(RIGHT, abs=0.3)
            widths.append(image['width'])
            card.locator('.frame').click()
        assert widths[1] > 1.9 * widths[0]

        gallery = page.locator('[data-name=gallery]')
        gallery.locator('[name=direction]').select_option(label='Highest score first')
        assert list_visible_images(gallery) == [0, 1, 2]
        gallery.locator('[name=label]').select_option(label=CLASSES[1])
        assert list_visible_images(gallery) == [1, 0]
        captions = gallery.locator('.box:visible').all_inner_texts()
        assert captions == [f'{CLASSES[1]} 0.70', f'{CLASSES[1]} 0.60']


@pytest.mark.parametrize('task', ['classifier', 'detector'])
def test_users_text_stays_text_on_a_narrow_comparison_page(browser, tmp_path, task):
    name = '"><img src=x onerror=alert(1)>'
    paths, runs = write_images(tmp_path / name / name, 3), []
    for shift in range(2):
        directory, labels = tmp_path / f'{name}{shift}', [(n + shift) % 3 for n in range(3)]
        if task == 'classifier':
            names = [CLASSES[label] for label in labels]
            runs.append(write_classifier_run(directory, paths, names, None, CLASSES, CLASSES))
        else:
            boxes = [[(LEFT, label, 0.9)] for label in labels]
            truth = [[(LEFT, label, False)] for label in range(3)]
            runs.append(write_detector_run(directory, paths, boxes, truth, CLASSES))
    with open_page(browser, write_comparison(runs, tmp_path / 'out.html'), width=400) as page:
        assert page.evaluate('document.scripts.length') == 1
        assert page.evaluate('[...document.images].every(image => image.naturalWidth)')
        assert page.evaluate('document.documentElement.scrollWidth') <= 400
        options = page.locator('[data-name=validation] [name=label] option').all_text_contents()
        assert options == ['All classes', *CLASSES]
        assert page.locator('th', has_text=name).first.inner_text() == f'{name}0'
        assert page.locator('.card img').first.get_attribute('alt') == f'{name}/0000.bmp'
