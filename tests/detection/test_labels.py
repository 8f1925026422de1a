"""The same boxes in every format, and common variants of label files."""

import csv
import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mmreclip import InputError
from mmreclip.detection.datasets.formats import read_labels
from tests.paths import SHARED, needs_shared

SIZE = (80, 40)
NAMES = ['car', 'Vélo']
BOXES = {
    'a': [('car', (10, 5, 30, 25)), ('Vélo', (40, 10, 60, 40))],
    'b é': [],
    'c': [('car', (0, 0, 20, 10))],
}


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding='utf-8')
    return path


def write_images(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for stem in BOXES:
        Image.new('RGB', SIZE).save(directory / f'{stem}.png')


def write_coco(root, boxes=BOXES):
    write_images(root / 'images')
    ids = {'car': 90, 'Vélo': 7}  # with gaps, and out of order
    content = dict(
        categories=[dict(id=ids[name], name=name) for name in NAMES],
        images=[
            dict(id=10 * i, file_name=f'{stem}.png', width=80, height=40)
            for i, stem in enumerate(boxes)
        ],
        annotations=[
            dict(id=0, image_id=10 * i, category_id=ids[name], bbox=[x1, y1, x2 - x1, y2 - y1])
            for i, objects in enumerate(boxes.values())
            for name, (x1, y1, x2, y2) in objects
        ],
    )
    return [
        write_text(
            root / 'annotations/instances.json', json.dumps(content, indent=1, ensure_ascii=False)
        )
    ]


def write_yolo(root, boxes=BOXES):
    write_images(root / 'images/train')
    rows = {
        stem: [
            f'{NAMES.index(n)} {(a + c) / 160} {(b + d) / 80} {(c - a) / 80} {(d - b) / 40}\n'
            for n, (a, b, c, d) in objects
        ]
        for stem, objects in boxes.items()
    }
    files = [
        write_text(root / f'labels/train/{stem}.txt', ''.join(lines))
        for stem, lines in rows.items()
    ]
    return [
        *files,
        write_text(
            root / 'data.yaml', 'train: C:\\Users\\Zoë\\set\\images\\train\nnames: [car, Vélo]\n'
        ),
    ]


def write_voc(root, boxes=BOXES):
    write_images(root / 'JPEGImages')
    template = (
        '<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>'
        '<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n'
    )
    start = '<annotation>\n<path>/x.png</path><size><width>80</width><height>40</height></size>\n'
    return [
        write_text(
            root / f'Annotations/{stem}.xml',
            start + ''.join(template.format(n, *box) for n, box in objects) + '</annotation>',
        )
        for stem, objects in boxes.items()
    ]


def write_kitti(root, boxes=BOXES):
    write_images(root / 'training/image_2')
    row = '{} 0.0 0 -0.2 {} {} {} {} 1.8 0.4 1.2 1.8 1.4 8.4 0.01\n'
    return [
        write_text(
            root / f'training/label_2/{stem}.txt',
            ''.join(row.format(n, *box) for n, box in objects),
        )
        for stem, objects in boxes.items()
    ]


def write_cvat(root, boxes=BOXES):
    write_images(root / 'images')
    box = '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}" z_order="0"/>\n'
    images = ''.join(
        f'<image name="{stem}.png" subset="default" width="80" height="40">\n'
        + ''.join(box.format(name, *corners) for name, corners in objects)
        + '</image>\n'
        for stem, objects in boxes.items()
    )
    text = f'<annotations>\n<version>1.1</version>\n{images}</annotations>'
    return [write_text(root / 'annotations.xml', text)]


def write_labelme(root, boxes=BOXES):
    write_images(root / 'frames')
    files = []
    for stem, objects in boxes.items():
        shapes = [
            dict(label=name, points=[box[:2], box[2:]], group_id=None, shape_type='rectangle')
            for name, box in objects
        ]
        content = dict(shapes=shapes, imagePath=f'{stem}.png', imageHeight=40, imageWidth=80)
        files.append(write_text(root / f'frames/{stem}.json', json.dumps(content, indent=2)))
    return files


def list_bdd_labels(objects):
    keys = ('x1', 'y1', 'x2', 'y2')
    return [dict(category=name, box2d=dict(zip(keys, box, strict=True))) for name, box in objects]


def write_bdd(root, boxes=BOXES):
    write_images(root / 'images/100k/train')
    frames = [dict(name=f'{stem}.png', labels=list_bdd_labels(boxes[stem])) for stem in boxes]
    return [write_text(root / 'labels/det_20/det_train.json', json.dumps(frames, indent=1))]


def write_bdd_frames(root, boxes=BOXES):
    write_images(root / 'images/100k/train')
    return [
        write_text(
            root / f'labels/100k/train/{stem}.json',
            json.dumps(dict(name=stem, frames=[dict(objects=list_bdd_labels(objects))])),
        )
        for stem, objects in boxes.items()
    ]


def list_hugging_face_rows(boxes):
    return [
        dict(
            file_name=f'{stem}.png',
            objects=dict(
                bbox=[[x1, y1, x2 - x1, y2 - y1] for _, (x1, y1, x2, y2) in objects],
                category=[name for name, _ in objects],
            ),
        )
        for stem, objects in boxes.items()
    ]


def write_hugging_face_jsonl(root, boxes=BOXES):
    write_images(root / 'train')
    lines = [json.dumps(row) + '\n' for row in list_hugging_face_rows(boxes)]
    return [write_text(root / 'train/metadata.jsonl', ''.join(lines))]


def write_hugging_face_csv(root, boxes=BOXES):
    write_images(root / 'train')
    text = io.StringIO()
    writer = csv.DictWriter(text, ['file_name', 'objects'], lineterminator='\n')
    writer.writeheader()
    writer.writerows(list_hugging_face_rows(boxes))
    return [write_text(root / 'train/metadata.csv', text.getvalue())]


FORMATS = [
    write_coco,
    write_yolo,
    write_voc,
    write_kitti,
    write_cvat,
    write_labelme,
    write_bdd,
    write_bdd_frames,
]
FORMATS += [write_hugging_face_jsonl, write_hugging_face_csv]


def load_boxes(path, split='train', **options):
    return {
        unicodedata.normalize('NFC', file.path.stem): [
            (box.name, tuple(round(v, 6) for v in box.corners)) for box in boxes
        ]
        for file, boxes in read_labels(path, split, **options).images
    }


def convert_to_windows_text(root, files):
    for file in files:
        file.write_bytes(b'\xef\xbb\xbf' + file.read_bytes().replace(b'\n', b' \r\n\r\n'))


def uppercase_suffixes(root, files):
    for file in [*files, *root.rglob('*.png')]:
        file.rename(file.with_suffix(file.suffix.upper()))


def add_macos_artifacts(root, files):
    for file in [*files, *root.rglob('*.png')]:
        file.with_name(f'._{file.name}').write_bytes(b'\0\5\x16\7')
        file.with_name('.DS_Store').write_bytes(b'\0')
        if file.suffix == '.png':
            file.rename(file.with_name(unicodedata.normalize('NFD', file.name)))


def nest_files(root, files):
    for file in [*root.rglob('c.*')]:
        (file.parent / 'deeper').mkdir(exist_ok=True)
        file.rename(file.parent / 'deeper' / file.name)


@pytest.mark.parametrize(
    'modify_files',
    [None, convert_to_windows_text, uppercase_suffixes, add_macos_artifacts, nest_files],
)
@pytest.mark.parametrize('write_labels', FORMATS)
def test_every_format_gives_the_same_boxes_for_each_file_variant(
    tmp_path, write_labels, modify_files
):
    root = tmp_path / 'Mes données 2'
    files = write_labels(root)
    if modify_files:
        modify_files(root, files)
    assert load_boxes(root) == BOXES


@pytest.mark.parametrize('write_labels', FORMATS)
def test_boxes_are_clipped_and_empty_ones_are_listed(tmp_path, write_labels):
    write_labels(tmp_path, {**BOXES, 'c': [('car', (-8, -4, 20, 10)), ('car', (5, 5, 5, 9))]})
    assert load_boxes(tmp_path) == BOXES
    assert len(read_labels(tmp_path).skipped['boxes without area left out']) == 1


@pytest.mark.parametrize('write_labels', FORMATS)
def test_unreadable_images_are_listed(tmp_path, write_labels):
    write_labels(tmp_path)
    (path,) = tmp_path.rglob('c.png')
    path.write_bytes(path.read_bytes()[:50])
    labels = read_labels(tmp_path)
    assert len(labels.images) == 2
    assert 'c.png' in labels.skipped['unreadable images left out'][0]


@pytest.mark.parametrize('write_labels', [write_yolo, write_voc, write_kitti])
def test_an_empty_label_file_is_an_image_without_objects(tmp_path, write_labels):
    next(file for file in write_labels(tmp_path) if file.stem == 'a').write_bytes(b'')
    assert load_boxes(tmp_path) == {**BOXES, 'a': []}


@pytest.mark.parametrize('write_labels', FORMATS)
def test_a_missing_image_is_named(tmp_path, write_labels):
    write_labels(tmp_path)
    next(tmp_path.rglob('c.png')).unlink()
    with pytest.raises(InputError, match=r'c\.(png|xml|txt|json)'):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    'row',
    [
        '0\t.125\t.125\t.25\t.25',
        '0,0.125,0.125,0.25,0.25',
        '0;0,125;0,125;0,25;0,25',
        '0.0 .125 .125 .25 .25 1',
        '0 0 0 .25 0 .1 .25',
    ],
)
def test_yolo_rows_with_other_separators_scores_or_polygons(tmp_path, row):
    write_yolo(tmp_path)
    write_text(tmp_path / 'labels/train/c.txt', row)
    assert load_boxes(tmp_path) == BOXES


@pytest.mark.parametrize(
    ('row', 'message'),
    [
        ('5 .1 .1 .1 .1', 'class 5 is not'),
        ('0 10 10 20 20', 'these look like pixels'),
        ('0 .1 .1 .1', 'expected'),
        ('0 nan .1 .1 .1', "'nan' should"),
    ],
)
def test_a_bad_yolo_row_is_named_with_its_line(tmp_path, row, message):
    write_yolo(tmp_path)
    write_text(tmp_path / 'labels/train/c.txt', f'\n{row}')
    with pytest.raises(InputError, match=rf'c\.txt, line 2: {message}'):
        read_labels(tmp_path)


@pytest.mark.parametrize('entry', ['', 'data.yaml', 'images/train'])
def test_yolo_is_detected_from_its_root_yaml_or_images(tmp_path, entry):
    write_yolo(tmp_path)
    assert load_boxes(tmp_path / entry) == BOXES


def test_a_missing_split_is_not_replaced_by_another(tmp_path):
    write_yolo(tmp_path / 'yolo')
    with pytest.raises(InputError, match='no validation split'):
        read_labels(tmp_path / 'yolo', 'val')


def test_labels_drawn_at_another_size_are_refused(tmp_path):
    write_voc(tmp_path)
    Image.new('RGB', (40, 20)).save(tmp_path / 'JPEGImages/a.png')
    with pytest.raises(InputError, match=r'a\.xml was drawn on 80 x 40'):
        read_labels(tmp_path)


# Orientations below 5 keep the image size, so their labels are assumed to be upright.
@pytest.mark.parametrize(
    ('orientation', 'is_drawn_upright'),
    [*((n, True) for n in range(2, 9)), *((n, False) for n in range(5, 9))],
)
@pytest.mark.parametrize('write_labels', [write_coco, write_voc])
def test_boxes_follow_the_exif_orientation(tmp_path, write_labels, orientation, is_drawn_upright):
    write_labels(tmp_path)
    (path,) = tmp_path.rglob('c.png')
    pixels, exif = np.zeros(SIZE[::-1], np.uint8), Image.Exif()
    pixels[:10, :20], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path))
    if is_drawn_upright:
        files = write_labels(tmp_path, {'c': [('car', upright.getbbox())]})
        Image.fromarray(pixels).save(path, exif=exif)
        if orientation > 4:
            text = files[0].read_text().replace('>80</width><height>40<', '>40</width><height>80<')
            write_text(
                files[0],
                text.replace('"width": 80', '"width": 40').replace('"height": 40', '"height": 80'),
            )
    assert load_boxes(tmp_path)['c'] == [('car', upright.getbbox())]


@given(write_labels=st.sampled_from(FORMATS), data=st.data())
def test_a_damaged_label_file_gives_valid_boxes_or_a_message(tmp_path_factory, write_labels, data):
    root = tmp_path_factory.mktemp('fuzz')
    file = data.draw(st.sampled_from(write_labels(root)))
    content = file.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    replacement = st.binary(max_size=4) | st.sampled_from(
        [b'-', b'1e999', b'[]', b'null', b'"', b'\n', b': ']
    )
    file.write_bytes(
        content[:start] + data.draw(replacement) + content[start + data.draw(st.integers(0, 8)) :]
    )
    try:
        labels = read_labels(root)
    except InputError as error:
        assert str(root) in str(error)
    else:
        for _, (x1, y1, x2, y2), _ in (box for image in labels.images for box in image.boxes):
            assert 0 <= x1 < x2 <= 80
            assert 0 <= y1 < y2 <= 40


@needs_shared
@pytest.mark.parametrize(
    ('path', 'split', 'format_name', 'image_count'),
    [
        ('bdd', 'train', 'YOLO', 200),
        ('bdd', 'val', 'YOLO', 100),
        ('bdd/images/val', 'train', 'YOLO', 100),
        ('dawn_fog', 'val', 'VOC', 90),
        ('dawn_fog/val/images', 'val', 'VOC', 90),
        ('kitti', 'train', 'KITTI', 75),
        ('cityscapes', 'train', 'Cityscapes', 2),
        ('cityscapes/leftImg8bit/val', 'val', 'Cityscapes', 1),
    ],
)
def test_real_datasets_are_recognized(path, split, format_name, image_count):
    labels = read_labels(SHARED / 'data' / path, split)
    assert (labels.format, len(labels.images)) == (format_name, image_count)


def test_a_coco_file_is_discovered_inside_a_directory_named_images(tmp_path):
    (file,) = write_coco(tmp_path)
    expected = load_boxes(tmp_path)
    file.rename(tmp_path / 'images/labels.json')
    assert load_boxes(tmp_path / 'images') == expected


def test_a_coco_category_without_a_name_is_refused(tmp_path):
    (file,) = write_coco(tmp_path)
    content = json.loads(file.read_text())
    content['categories'][0]['name'] = None
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match='has no name'):
        read_labels(file)
