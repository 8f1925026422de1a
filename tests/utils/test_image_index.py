import shutil

import pytest

from mmreclip.errors import InputError
from mmreclip.utils.image_index import ImageIndex

NAMES = ['day/1.jpg', 'night/1.jpg', 'night/my street.JPG', 'night/20240101-2.jpg', 'day/2.jpg']


@pytest.fixture
def index(tmp_path):
    paths = [tmp_path / 'target' / name for name in NAMES]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'image {number}')
    return ImageIndex(paths)


@pytest.mark.parametrize(
    ('name', 'expected'),
    [
        ('../target/night/1.jpg', 1),
        ('day/1.jpg', 0),
        (r'C:\Users\Ana\Night\1.JPG', 1),
        ('night/1', 1),
        ('20240101-2.jpg', 3),  # a date, not Label Studio's prefix
        ('/data/upload/3/9f3c01ab-my_street.JPG', 2),
        ('../../label-studio/media/upload/3/9f3c01ab-20240101-2.jpg', 3),
        ('images/9f3c01ab__my%20street.JPG', 2),
        ('/data/local-files/?d=photos%5Cday%5C1.jpg', 0),
    ],
)
def test_names_of_labeling_tools_find_their_image(index, tmp_path, name, expected):
    (tmp_path / 'export').mkdir()
    assert index.locate_names([name], tmp_path / 'export/labels.json') == [index.paths[expected]]


def test_a_copy_beside_the_labels_is_identified_by_its_content(index, tmp_path):
    (tmp_path / 'export/images').mkdir(parents=True)
    shutil.copy(index.paths[1], tmp_path / 'export/images/2.jpg')
    assert index.locate_names(['2.jpg'], tmp_path / 'export/result.json') == [index.paths[1]]


def test_another_image_of_the_same_name_is_refused(index, tmp_path):
    (tmp_path / 'val/images').mkdir(parents=True)
    (tmp_path / 'val/images/2.jpg').write_text('image 9')
    with pytest.raises(InputError, match='neither an image of the target'):
        index.locate_names(['2.jpg'], tmp_path / 'val/labels.json')


@pytest.mark.parametrize(
    ('names', 'message'),
    [
        (['1.jpg'], 'could be any of'),
        (['day/1.jpg', 'day/3.jpg'], r'not in the target \(1\): day/3.jpg'),
        (['day/1.jpg', 'dusk/2.jpg'], r'not in the target \(1\): dusk/2.jpg'),
        ([''], 'not in the target'),
    ],
)
def test_a_name_without_exactly_one_image_is_refused(index, tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        index.locate_names(names, tmp_path / 'labels.csv')
