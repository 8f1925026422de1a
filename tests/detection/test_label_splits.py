"""Splits, image directories and accounting, in common dataset layouts."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import DATASETS
from mmengine import DefaultScope
from PIL import Image

from mmreclip import InputError
from mmreclip.detection.datasets import images as datasets
from mmreclip.detection.datasets.formats import read_labels, read_unlabeled
from tests.detection.test_labels import FORMATS, write_coco, write_text, write_voc

VOC_TEXT = (
    '<annotation><object><name>car</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>6</xmax>'
    '<ymax>6</ymax></bndbox></object></annotation>'
)
PER_IMAGE_TEXTS = {
    '.txt': '0 .5 .5 .5 .5',
    '.xml': VOC_TEXT,
    '.json': json.dumps(dict(shapes=[dict(label='car', points=[[2, 2], [6, 6]])])),
}
# Templates of an image, its label file, and the list of its split. `split` is the split's name.
LAYOUTS = [
    ('{split}/{stem}.png', '{split}/{stem}.xml', None),
    ('{split}/{stem}.png', '{split}/{stem}.json', None),
    ('{split}/images/{stem}.png', '{split}/labels/{stem}.txt', None),
    ('images/{split}/{stem}.png', 'labels/{split}/{stem}.txt', None),
    ('images/{split}/{stem}.png', 'labels/{split}/{stem}.txt', 'data.yaml'),
    ('images/{split}/{stem}.png', 'annotations/{split}/{stem}.xml', None),
    ('images/{split}/{split}{stem}.png', 'annotations/{split}{stem}.xml', None),
    ('{split}_images/{stem}.png', '{split}_labels/{stem}.txt', None),
    ('obj_{split}_data/{stem}.png', 'obj_{split}_data/{stem}.txt', '{split}.txt'),
    ('{split}{stem}.png', '{split}{stem}.txt', '{split}.txt'),
    ('JPEGImages/{split}{stem}.png', 'Annotations/{split}{stem}.xml', 'ImageSets/Main/{split}.txt'),
    ('{split}/{stem}.png', '{split}/_annotations.coco.json', None),
    ('{split}/{stem}.png', 'annotations/instances_{split}.json', None),
    ('images/{split}/{stem}.png', 'annotations/instances_{split}.json', None),
    ('images/{split}{stem}.png', '{split}.json', None),
    ('images/{split}/{split}{stem}.png', 'labels.json', None),
    ('images/{split}{stem}.png', 'labels/{split}/{split}{stem}.txt', None),
    ('images/{split}{stem}.png', 'annotations/{split}{stem}.xml', 'splits/{split}.txt'),
]


def write_dataset(root, layout, splits, count=2):
    """Write a dataset, and return the image paths of each split."""
    image_template, label_template, list_template = layout
    images, coco_names = {}, {}
    for split in splits:
        stems = [f'_{index}' for index in range(count)]
        images[split] = [root / image_template.format(split=split, stem=stem) for stem in stems]
        for stem, image in zip(stems, images[split], strict=True):
            image.parent.mkdir(parents=True, exist_ok=True)
            Image.new('L', (8, 8)).save(image)
            label = root / label_template.format(split=split, stem=stem)
            if '{stem}' in label_template:
                write_text(label, PER_IMAGE_TEXTS[label.suffix])
            else:
                coco_names.setdefault(label, []).append(image.name)
        if list_template and list_template.endswith('.txt'):
            names = [
                image.stem if 'ImageSets' in list_template else f'data/{image.relative_to(root)}'
                for image in images[split]
            ]
            write_text(root / list_template.format(split=split), '\n'.join(names))
    for path, names in coco_names.items():
        content = dict(
            images=[dict(id=index, file_name=name) for index, name in enumerate(names)],
            annotations=[
                dict(image_id=index, category_id=1, bbox=[2, 2, 4, 4])
                for index in range(len(names))
            ],
            categories=[dict(id=1, name='car')],
        )
        write_text(path, json.dumps(content))
    if list_template == 'data.yaml':
        write_text(
            root / 'data.yaml', ''.join(f'{s}: images/{s}\n' for s in splits) + 'names: [car]'
        )
    elif label_template.endswith('.txt'):
        write_text(root / 'obj.names', 'car')
    return images


def list_paths(labels):
    return [image.file.path for image in labels.images]


@pytest.mark.parametrize('layout', LAYOUTS, ids=lambda layout: ' '.join(filter(None, layout)))
def test_each_role_gets_its_split_and_nothing_is_reported(tmp_path, layout):
    images = write_dataset(tmp_path, layout, ['train', 'test'])
    source, validation = read_labels(tmp_path), read_labels(tmp_path, 'val')
    target = read_unlabeled(tmp_path)
    assert list_paths(source) == list_paths(target) == images['train']
    assert list_paths(validation) == images['test']
    assert all(len(image.boxes) == 1 for image in source.images + validation.images)
    assert 'its test split is used' in validation.notes[0]
    assert source.skipped == validation.skipped == target.skipped == {}


@given(
    layout=st.sampled_from(LAYOUTS),
    train=st.sampled_from(['train', 'Training', 'train2017', 'trainval']),
    val=st.sampled_from([None, 'val', 'valid', 'Validation', 'val2017', 'dev']),
    test=st.sampled_from([None, 'test', 'testing']),
    wrapper=st.sampled_from(['', 'archive']),
)
def test_no_layout_puts_an_image_in_both_source_and_validation(
    tmp_path_factory, layout, train, val, test, wrapper
):
    root = tmp_path_factory.mktemp('layout')
    if layout[2] == 'data.yaml':
        train, val = train.lower(), val and val.lower()
    images = write_dataset(root / wrapper, layout, list(filter(None, [train, val, test])))
    assert list_paths(read_labels(root)) == images[train]
    if val or test:
        expected = [images[name] for name in (val, test) if name]
        assert list_paths(read_labels(root, 'val')) in expected
    else:
        with pytest.raises(InputError, match='no validation split'):
            read_labels(root, 'val')


@pytest.mark.parametrize('layout', [LAYOUTS[index] for index in (0, 2, 3, 4, 5, 6, 7, 12, 13, 15)])
def test_a_split_is_read_from_its_image_directory(tmp_path, layout):
    images = write_dataset(tmp_path, layout, ['train', 'val'])
    labels = read_labels(images['val'][0].parent)
    assert list_paths(labels) == images['val']
    assert all(len(image.boxes) == 1 for image in labels.images)


@pytest.mark.parametrize('write_labels', FORMATS)
def test_the_image_directory_may_be_separate_from_the_labels(tmp_path, write_labels):
    write_labels(tmp_path / 'dataset')
    expected = [image.boxes for image in read_labels(tmp_path / 'dataset').images]
    (tmp_path / 'photos').mkdir()
    for path in list((tmp_path / 'dataset').rglob('*.png')):
        path.rename(tmp_path / 'photos' / path.name)
    labels = read_labels(tmp_path / 'dataset', images=tmp_path / 'photos')
    assert [image.boxes for image in labels.images] == expected


@pytest.mark.parametrize('layout', [LAYOUTS[index] for index in (0, 2, 3, 4, 5, 10, 11, 12, 13)])
def test_splits_are_selected_with_a_separate_image_directory(tmp_path, layout):
    root, image_root = tmp_path / 'dataset', tmp_path / 'photos'
    images = write_dataset(root, layout, ['train', 'val'])
    for path in list(root.rglob('*.png')):
        (image_root / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(image_root / path.relative_to(root))
    labels = read_labels(root, 'val', image_root)
    assert list_paths(labels) == [image_root / path.relative_to(root) for path in images['val']]
    assert all(len(image.boxes) == 1 for image in labels.images)


@pytest.mark.parametrize(
    ('index', 'name'), [(9, 'train.txt'), (10, 'ImageSets/Main/train.txt'), (14, 'train.json')]
)
def test_an_empty_training_split_is_not_replaced_by_another(tmp_path, index, name):
    write_dataset(tmp_path, LAYOUTS[index], ['train', 'val'])
    write_text(tmp_path / name, '')
    with pytest.raises(InputError, match=name):
        read_labels(tmp_path)


def test_cvat_subsets_are_splits(tmp_path):
    images = write_dataset(tmp_path, LAYOUTS[13], ['Train', 'Validation'], count=1)
    shutil.rmtree(tmp_path / 'annotations')
    elements = ''.join(f'<image name="_0.png" subset="{subset}"/>' for subset in images)
    path = write_text(tmp_path / 'annotations.xml', f'<annotations>{elements}</annotations>')
    for entry in (tmp_path, path):
        assert list_paths(read_labels(entry)) == images['Train']
        assert list_paths(read_labels(entry, 'val')) == images['Validation']


def test_the_lists_of_the_voc_class_train_are_not_splits(tmp_path):
    images = write_dataset(tmp_path, LAYOUTS[10], ['train', 'val'])
    for name in ('train_train', 'train_val', 'train_trainval', 'car_train'):
        write_text(tmp_path / f'ImageSets/Main/{name}.txt', 'train_0 -1')
    labels = read_labels(tmp_path)
    assert (list_paths(labels), labels.skipped) == (images['train'], {})


def test_the_masks_of_a_voc_root_are_excluded_from_the_target(tmp_path):
    write_voc(tmp_path)
    (tmp_path / 'SegmentationClass').mkdir()
    Image.new('L', (8, 8)).save(tmp_path / 'SegmentationClass/a.png')
    target = read_unlabeled(tmp_path)
    assert {path.parent.name for path in list_paths(target)} == {'JPEGImages'}
    assert list(target.skipped.values()) == [[str(tmp_path / 'SegmentationClass/a.png')]]


@pytest.mark.parametrize('names', [['train', 'holdout'], ['day_train', 'night_val']])
def test_directories_named_like_splits_are_not_merged_silently(tmp_path, names):
    write_dataset(tmp_path, LAYOUTS[0], names)
    with pytest.raises(InputError, match=f'named like splits .{names[0]}'):
        read_labels(tmp_path)
    assert names[0] in read_unlabeled(tmp_path).notes[0]


def test_a_directory_of_the_class_train_is_not_a_split(tmp_path):
    write_dataset(tmp_path, LAYOUTS[0], ['car', 'train', 'test_track'])
    write_text(tmp_path / 'train/_0.xml', VOC_TEXT.replace('car', 'train'))
    assert len(read_labels(tmp_path).images) == 6


def test_several_datasets_with_splits_are_not_read_whole(tmp_path):
    for name in ('VOC2007', 'VOC2012'):
        write_dataset(tmp_path / name, LAYOUTS[10], ['train', 'val'])
    for read in (read_labels, read_unlabeled):
        with pytest.raises(InputError, match='their own splits'):
            read(tmp_path)


@pytest.mark.parametrize('write_labels', FORMATS)
def test_every_unused_file_is_named(tmp_path, write_labels):
    write_labels(tmp_path)
    directory = next(tmp_path.rglob('a.png')).parent
    write_text(directory / 'clip.mp4', '')
    write_text(tmp_path / 'old_labels.csv', 'image,x,y')
    (directory / 'c.png').write_bytes(b'')
    skipped = read_labels(tmp_path).skipped
    names = {Path(line.split(':')[0]).name for lines in skipped.values() for line in lines}
    assert names == {'clip.mp4', 'old_labels.csv', 'c.png'}


def test_an_image_that_a_coco_file_omits_is_named(tmp_path):
    write_coco(tmp_path, {'a': [], 'b é': []})
    assert list(read_labels(tmp_path).skipped.values()) == [[str(tmp_path / 'images/c.png')]]


def build_dataset(**config):
    pipeline = [dict(type='LoadImageFromFile'), dict(type='mmdet.PackDetInputs')]
    with DefaultScope.overwrite_default_scope('mmdet'):
        return DATASETS.build(dict(config, pipeline=pipeline))


def test_preloaded_labels_are_used_once_and_dropped_classes_are_noted(tmp_path):
    write_coco(tmp_path, {'c': [('car', (0, 0, 20, 10))]})
    config = dict(type='LabelledImages', path=str(tmp_path), split='train', classes=['car'])
    labels = datasets.preload_labels(config)
    dataset = build_dataset(**config)
    assert dataset.labels is labels
    assert build_dataset(**config).labels is not labels
    assert 'Classes that have no boxes are dropped: Vélo.' in dataset.describe()['notes']


@pytest.mark.parametrize(
    'options',
    [
        dict(indices=2),
        dict(indices=-1),
        dict(indices=[2, 1]),
        dict(filter_cfg=dict(filter_empty_gt=True)),
        dict(filter_cfg=dict(filter_empty_gt=True), indices=1),
        dict(filter_cfg=dict(filter_empty_gt=True), test_mode=True),
    ],
)
def test_coco_dataset_options_select_the_same_images_as_upstream(tmp_path, options):
    box = (0, 0, 20, 10)
    (path,) = write_coco(
        tmp_path, {'c': [('Vélo', box)], 'b é': [('car', box)], 'a': [('car', box)]}
    )
    content = json.loads(path.read_text())
    for number, annotation in enumerate(content['annotations']):
        annotation.update(id=number, area=200)
    write_text(path, json.dumps(content))
    part = dict(
        type='CocoDataset',
        ann_file=str(path),
        data_prefix=dict(img=str(tmp_path / 'images')),
        metainfo=dict(classes=['car']),
        **options,
    )
    upstream = DATASETS.build(part)
    expected = sorted(upstream.get_data_info(index)['img_path'] for index in range(len(upstream)))
    dataset = build_dataset(type='MMDetImages', parts=[part], classes=['car'])
    assert list(map(str, list_paths(dataset.labels))) == expected
