"""Class directories, lists and CSV files in their common variants."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmreclip import InputError
from mmreclip.classification import BareImages, ClassifiedImages
from mmreclip.classification.datasets.lists import read_list
from mmreclip.classification.evaluation.outputs import write_labels
from mmreclip.classification.models.prompts import humanize_class_name
from tests.paths import SHARED, needs_shared

FILES = ['Alarm_Clock/00001.jpg', 'Alarm_Clock/00002.JPG', 'Café/00001.jpg', 'train/my photo.png']
CLASSES = ['train', 'alarm clock', 'CAFÉ']
EXPECTED = dict(zip(FILES, [1, 1, 2, 0], strict=True))


@pytest.fixture
def root(tmp_path):
    for domain in ('Real World', 'Art'):
        for file in FILES:
            (tmp_path / domain / file).parent.mkdir(parents=True, exist_ok=True)
            Image.new('RGB', (8, 8)).save(tmp_path / domain / file)
    (tmp_path / 'Real World/Café/._00001.jpg').write_bytes(b'\0')
    return tmp_path


def read_labels(path, root, classes=CLASSES, **arguments):
    images, labels = ClassifiedImages(str(path), **arguments).select_labeled_images(classes)
    names = [
        Path(name).resolve().relative_to(root / 'Real World').as_posix() for name in images.names
    ]
    return dict(zip(names, labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ('name', 'words'),
    [
        ('back_pack', 'back pack'),
        ('AnnualCrop', 'annual crop'),
        ('001.ak47', 'ak47'),
        ('251.airplanes-101', 'airplanes'),
        ('The_Eiffel_Tower', 'the eiffel tower'),
        ('n01440764', 'tench'),
        ('737-300', '737-300'),
        ('McLaren MP4-12C', 'McLaren MP4-12C'),
    ],
)
def test_directory_names_become_words(name, words):
    assert humanize_class_name(name) == words


def test_class_directories_match_by_name_even_with_a_class_named_train(root):
    assert read_labels('Real_World', root, data_root=root) == EXPECTED


@pytest.mark.parametrize(
    'row',
    [
        'Real World/{file} {number}\n',
        './Real_World/{file} {permuted}\n',
        '/data/someone/OfficeHome/Real_World/{file}\t{number}\r\n\r\n',
        'D:\\sets\\Real World\\{windows},{permuted}\n',
        '"Real World/{file}";{name}\r\n',
        '{name}, Real World/{file}\n',
    ],
)
@pytest.mark.parametrize('start', ['', '\ufeff', 'My list\n\n'])
def test_any_numbering_path_or_separator_gives_the_same_labels(root, row, start):
    rows = [
        row.format(
            file=file,
            windows=file.replace('/', '\\'),
            number=label,
            permuted=7 - label,
            name=CLASSES[label],
        )
        for file, label in reversed(EXPECTED.items())
    ]
    (root / 'list.txt').write_bytes((start + ''.join(rows)).encode())
    assert read_labels(root / 'list.txt', root) == EXPECTED


def test_a_spreadsheets_semicolon_csv_is_read_by_its_header(root):
    rows = [f'0,93;Real World/{file};;{CLASSES[label]}\r\n' for file, label in EXPECTED.items()]
    (root / 'list.csv').write_bytes(
        ('\ufeffScore;Image;Notes;Label\r\n' + ''.join(rows) + ';;;\r\n').encode()
    )
    assert read_labels(root / 'list.csv', root) == EXPECTED


@given(
    names=st.lists(
        st.text('a=+-@\'",; é<>', min_size=1).map(str.strip).filter(bool), min_size=4, max_size=4
    )
)
def test_a_written_csv_round_trips_and_holds_no_formula(tmp_path_factory, names):
    path = tmp_path_factory.mktemp('csv') / 'labels.csv'
    write_labels(path, FILES, names, [0.5] * 4)
    assert read_list(path) == list(zip(FILES, names, strict=True))
    assert not any(
        row.split(',')[1].lstrip('"')[:1] in tuple('=+-@') for row in path.read_text().splitlines()
    )


def test_a_missing_file_is_reported_and_not_taken_from_another_domain(root):
    (root / 'list.txt').write_text(
        ''.join(f'/data/Real_World/{f} {k}\n' for f, k in EXPECTED.items())
    )
    (root / 'Real World' / FILES[2]).unlink()
    with pytest.raises(InputError, match=r'1 of the 4 images.*Café/00001\.jpg'):
        read_labels(root / 'list.txt', root)


@pytest.mark.parametrize('text', ['a/b.jpg cat\n\na/b.jpg dog\n', 'image,score\n\na/b.jpg,0.75\n'])
def test_two_classes_for_an_image_or_a_score_for_a_class_is_named_with_its_line(root, text):
    (root / 'list.txt').write_text(text)
    with pytest.raises(InputError, match=r'list\.txt, line 3'):
        read_labels(root / 'list.txt', root)


def test_a_split_that_lacks_a_class_shifts_no_label(root):
    shutil.rmtree(root / 'Real World/Alarm_Clock')
    assert read_labels(root / 'Real World', root) == {
        file: k for file, k in EXPECTED.items() if k != 1
    }


def test_other_classes_and_truncated_images_are_listed(root):
    truncated = root / 'Real World' / FILES[0]
    truncated.write_bytes(truncated.read_bytes()[:-9])
    dataset = ClassifiedImages(str(root / 'Real World'))
    assert len(dataset.select_labeled_images(CLASSES[:2])[0]) == 2
    assert FILES[0] in dataset.skipped['unreadable images left out'][0]
    assert dataset.skipped['images of no chosen class left out'] == [
        str(root / 'Real World' / FILES[2])
    ]


def test_labels_merge_and_shots_are_sampled_per_class(root):
    merged = read_labels(
        root / 'Real World',
        root,
        ['thing', 'train'],
        merge={'café': 'thing', 'Alarm_Clock': 'thing'},
        shots=2,
    )
    assert sorted(merged.values()) == [0, 0, 1]


def test_bare_images_have_no_labels(root):
    bare = BareImages(str(root / 'Art'))
    assert len(bare.load_image_source()[0]) == 4
    with pytest.raises(InputError, match='has no labels'):
        bare.select_labeled_images(CLASSES)


@given(data=st.data())
def test_a_damaged_list_gives_rows_or_a_message(tmp_path_factory, data):
    path = tmp_path_factory.mktemp('fuzz') / 'list.csv'
    pieces = st.sampled_from(
        [b'a/b.jpg', b'label', b',', b';', b'"', b'\n', b'\r', b' ', b'3', b'\0', b'\xff', b'\t']
    )
    path.write_bytes(b''.join(data.draw(st.lists(pieces, max_size=14))))
    try:
        assert all(image.endswith('.jpg') for image, _ in read_list(path))
    except InputError as error:
        assert str(path) in str(error)


@needs_shared
@pytest.mark.parametrize('name', ['office31_webcam_absolute', 'office31_webcam_relative'])
def test_published_lists_equal_the_class_directories(name):
    directories = ClassifiedImages(str(SHARED / 'data/office31/webcam'))
    classes = directories.get_class_names()
    (first, labels), (second, listed) = (
        directories.select_labeled_images(classes),
        ClassifiedImages(str(SHARED / f'data/lists/{name}.txt')).select_labeled_images(classes),
    )
    assert (first.names, labels.tolist()) == (second.names, listed.tolist())
    assert (len(classes), len(first)) == (31, 795)


@needs_shared
@pytest.mark.parametrize(
    ('name', 'classes', 'example'),
    [
        ('domainnet_painting_test', 344, 'aircraft_carrier'),
        ('officehome_real_world', 65, 'Drill'),
        ('visda_validation', 12, 'train'),
    ],
)
def test_the_other_benchmarks_lists_give_class_names(name, classes, example):
    names = ClassifiedImages(str(SHARED / f'data/lists/{name}.txt')).get_class_names()
    assert (len(names), example in names) == (classes, True)
