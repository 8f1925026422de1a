"""Split names, split selection and the overlap check."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmreclip import InputError
from mmreclip.utils.splits import (
    ImageSet,
    check_split_overlap,
    parse_split_name,
    select_split_directory,
    select_split_file,
)


def create_directories(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / '0.jpg').touch()


@pytest.mark.parametrize(
    ('name', 'expected'),
    [
        ('Training Set', ('train', '')),
        ('instances_val2017', ('val', 'instances')),
        ('obj_valid_data', ('val', '')),
        ('train_val', ('trainval', '')),
        ('test-dev2017', ('test', '')),
        ('testset', ('test', '')),
        ('TrainImages', ('train', '')),
        ('train_station', ('train', 'station')),
        ('contest', (None, 'contest')),
        ('train_test_split', (None, '')),
    ],
)
def test_split_names_are_parsed(name, expected):
    assert parse_split_name(name) == expected


@pytest.mark.parametrize(
    ('names', 'train', 'val'),
    [
        (['train', 'valid', 'test'], 'train', 'valid'),
        (['Training', 'Testing'], 'Training', 'Testing'),
        (['images/train2017', 'images/val2017', 'labels'], 'images/train2017', 'images/val2017'),
        (['seg_train', 'seg_test', 'seg_pred'], 'seg_train', 'seg_test'),
        (['trainval', 'val', 'test'], 'trainval', 'test'),
        (['train', 'train_extra', 'dev'], 'train', 'dev'),
        (['test'], 'test', 'test'),
        (['day_train/mug', 'night_val/mug'], 'day_train', 'night_val'),
        (['test/mug', 'holdout/mug'], 'test', 'test'),
        (['train/steam', 'bus/city', 'car/van'], '', ''),
        (['bus', 'train', 'test_tube'], '', ''),
        (['train_station', 'test_tube'], '', ''),
    ],
)
def test_split_directories_are_selected(tmp_path, names, train, val):
    create_directories(tmp_path, names)
    assert select_split_directory(tmp_path, 'train').path == tmp_path / train
    assert select_split_directory(tmp_path, 'val').path == tmp_path / val


def test_the_fallback_to_the_test_split_is_noted(tmp_path):
    selection = select_split_file([tmp_path / 'train.txt', tmp_path / 'test.txt'], 'val', tmp_path)
    assert selection.path.name == 'test.txt'
    assert 'its test split is used' in selection.notes[0]


@pytest.mark.parametrize(
    ('names', 'message'),
    [
        (['train', 'annotations'], 'no validation split, only train'),
        (['train2017', 'val2014', 'val2017'], 'several val splits'),
    ],
)
def test_a_missing_or_ambiguous_split_is_refused(tmp_path, names, message):
    create_directories(tmp_path, names)
    with pytest.raises(InputError, match=message):
        select_split_directory(tmp_path, 'val')


@given(
    train=st.sampled_from(['train', 'Training', 'train2017', 'trainval', 'train_set']),
    others=st.sets(st.sampled_from(['val', 'Valid', 'dev', 'test', 'testing', 'annotations'])),
    parent=st.sampled_from(['', 'images']),
)
def test_no_directory_layout_selects_training_images_for_validation(
    tmp_path_factory, train, others, parent
):
    root = tmp_path_factory.mktemp('layout')
    create_directories(root / parent, [train, *others])
    assert select_split_directory(root, 'train').path == root / parent / train
    try:
        validation = select_split_directory(root, 'val').path
    except InputError as error:
        assert 'split' in str(error)
    else:
        assert validation.name in others


def test_shared_images_are_refused_unless_one_set_was_named_for_both(tmp_path):
    create_directories(tmp_path, ['a', 'b'])
    (tmp_path / 'link').symlink_to(tmp_path / 'a')
    first, second, linked = (
        ImageSet(tmp_path / f'{name}.txt', [tmp_path / name / '0.jpg'])
        for name in ('a', 'b', 'link')
    )
    assert check_split_overlap(first, second) == []
    assert 'both the source and' in check_split_overlap(first, first)[0]
    assert 'transductive' in check_split_overlap(first, second, second)[0]
    with pytest.raises(InputError, match='1 of the 1 validation images'):
        check_split_overlap(first, linked)
