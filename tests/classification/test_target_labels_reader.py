import pytest

from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.datasets.target_labels import read_pinned_labels, read_target_labels
from mmreclip.errors import InputError

CLASSES = ('mug', 'desk_lamp', '7', '3')


@pytest.fixture
def images(tmp_path):
    paths = [tmp_path / 'target' / name for name in ('a/0.jpg', 'a/1.jpg', 'b/1.jpg', 'b/2.jpg')]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))
    return ImageSource([str(path) for path in paths])


def write_tables(directory, *texts):
    paths = [directory / f'round_{number}.csv' for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, newline='')
    return paths


@pytest.mark.parametrize(
    'texts',
    [
        ['image,label,score\ntarget/b/2.jpg,mug,0.5\ntarget/a/0.jpg,desk_lamp,0.9\nb/1.jpg,,0.4'],
        ['\ufeffimage;label;score\r\nb\\2.jpg;MUG;0,5\r\n;;\r\na\\0.jpg;Desk Lamp ;0,9\r\n'],
        ['id,choice,image\n1,mug,/data/upload/1/0a1b2c3d-2.jpg\n2,desk lamp,/x/9a1b2c3d-0.jpg'],
        ['image,label\nb/2.jpg,mug\na/0.jpg,', 'image,label\na/0.jpg,desk_lamp\n2.jpg,mug'],
    ],
    ids=['select', 'spreadsheet', 'label_studio', 'two_rounds'],
)
def test_edited_tables_give_the_same_labels(images, tmp_path, texts):
    indices, labels = read_target_labels(write_tables(tmp_path, *texts), images, CLASSES)
    assert (indices.tolist(), labels.tolist()) == ([0, 3], [1, 0])


def test_numbers_are_class_names_and_merge_applies(images, tmp_path):
    (path,) = write_tables(tmp_path, 'image,label\na/1.jpg,3\nb/1.jpg,1')
    pinned = read_pinned_labels(dict(path=path, merge={'1': '7'}), images, CLASSES)
    assert pinned.rows.labels.tolist() == [3, 2]
    assert pinned.summary['per_class'] == {'mug': 0, 'desk_lamp': 0, '7': 1, '3': 1}


@pytest.mark.parametrize(
    ('rows', 'message'),
    [
        ('0.jpg,mug\n2.jpg,mugg', "line 3: 'mugg' is not one of the classes. Did you mean 'mug'"),
        ('0.jpg,mug\n9.jpg,mug', 'not in the target'),
        ('a/0.jpg,mug\ntarget/a/0.jpg,7', "'mug' in .*line 2, and '7' in .*line 3"),
        ('0.jpg,\n2.jpg,', 'labels no image'),
    ],
)
def test_bad_rows_are_refused(images, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_pinned_labels(write_tables(tmp_path, f'image,label\n{rows}'), images, CLASSES)
