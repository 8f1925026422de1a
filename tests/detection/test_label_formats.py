"""What label files declare beyond plain boxes, and the formats of labeling tools."""

import json

import pytest

from mmreclip import InputError
from mmreclip.detection.datasets.formats import read_labels
from tests.detection.test_labels import (
    BOXES,
    load_boxes,
    write_coco,
    write_images,
    write_kitti,
    write_text,
    write_voc,
    write_yolo,
)

BOX = [('car', (0, 0, 20, 10))]


def edit_coco(root, boxes, update):
    (path,) = write_coco(root, boxes)
    content = json.loads(path.read_text())
    for annotation in content['annotations']:
        annotation.update(update)
    return write_text(path, json.dumps(content))


def write_yolo_rows(root, rows, settings=''):
    *_, description = write_yolo(root, {'c': []})
    write_text(description, description.read_text() + settings)
    write_text(root / 'labels/train/c.txt', rows)


@pytest.mark.parametrize(
    ('keypoints', 'shape'),
    [('.1 .1 2 .2 .2 2', [2, 3]), ('.1 .1 .9 .9', [2, 2]), ('.1 .1', [1, 2]), ('0 0 0', [1, 3])],
)
def test_declared_keypoints_are_not_part_of_the_box(tmp_path, keypoints, shape):
    write_yolo_rows(tmp_path, f'0 .125 .125 .25 .25 {keypoints}', f'kpt_shape: {shape}')
    assert load_boxes(tmp_path)['c'] == BOX


def test_undeclared_keypoints_are_refused(tmp_path):
    write_yolo_rows(tmp_path, '0 .125 .125 .25 .25 .1 .1 2 .2 .2 2')
    with pytest.raises(InputError, match=r'kpt_shape: \[2, 3\]'):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    'row', ['0 .125 .125 .25 .25 .9', '0 .125 .125 .25 .25 .9 1', '0 0 0 .25 0 .1 .25 .9']
)
def test_scored_yolo_rows_need_min_score(tmp_path, row):
    write_yolo_rows(tmp_path, row)
    with pytest.raises(InputError, match='--min-score'):
        read_labels(tmp_path)
    assert load_boxes(tmp_path, min_score=0.9)['c'] == BOX
    assert load_boxes(tmp_path, min_score=0.95)['c'] == []


def test_a_triangle_on_the_edge_is_not_a_track_among_other_polygons(tmp_path):
    write_yolo_rows(tmp_path, '0 0 0 .25 0 .1 1\n0 0 0 .25 0 .25 .25 0 .25')
    assert load_boxes(tmp_path)['c'] == [('car', (0, 0, 20, 40)), *BOX]


@pytest.mark.parametrize(
    ('write_labels', 'old', 'new'),
    [
        (write_voc, '</name>', '</name><confidence>0.6</confidence>'),
        (write_kitti, '0.01', '0.01 0.6'),
        (write_coco, '"bbox"', '"score": 0.6, "bbox"'),
    ],
)
def test_scores_are_honored_in_every_format(tmp_path, write_labels, old, new):
    for path in write_labels(tmp_path):
        write_text(path, path.read_text().replace(old, new))
    with pytest.raises(InputError, match='3 boxes have a score'):
        read_labels(tmp_path)
    assert load_boxes(tmp_path, min_score=0) == BOXES


@pytest.mark.parametrize(
    ('metadata', 'score', 'is_accepted'),
    [
        (dict(format_version=1), 0.45, True),
        (dict(format_version=1), 0.06, False),
        (dict(content='pseudo_labels'), 0.06, True),
        (dict(content='predictions'), 0.45, False),
        ({}, 1.0, True),
    ],
)
def test_exported_pseudo_labels_are_labels_and_predictions_are_not(
    tmp_path, metadata, score, is_accepted
):
    path = edit_coco(tmp_path, BOXES, dict(score=score))
    write_text(path, json.dumps(dict(json.loads(path.read_text()), info=dict(mmreclip=metadata))))
    if is_accepted:
        assert load_boxes(path) == BOXES
    else:
        with pytest.raises(InputError, match='predictions'):
            read_labels(path)


@pytest.mark.parametrize(
    ('update', 'expected'),
    [
        (dict(bbox=[0.25, 0.25, 0.5, 0.25]), (20, 10, 60, 20)),
        (dict(bbox=[60, 20, -40, -10]), (20, 10, 60, 20)),
        (dict(bbox=[20, 10, 60, 20], bbox_mode=0), (20, 10, 60, 20)),
        (dict(bbox=[], segmentation=[[20, 10, 60, 10, 30, 20]]), (20, 10, 60, 20)),
        (dict(bbox=[25, 15, 30, 10], attributes=dict(rotation=270)), (35, 5, 45, 35)),
    ],
)
def test_coco_boxes_are_read_as_declared(tmp_path, update, expected):
    assert load_boxes(edit_coco(tmp_path, {'c': BOX}, update)) == {'c': [('car', expected)]}


def test_coco_boxes_that_fit_only_as_corners_are_refused(tmp_path):
    with pytest.raises(InputError, match=r'look like \[x1'):
        read_labels(edit_coco(tmp_path, {'c': BOX}, dict(bbox=[40, 10, 60, 40])))


def test_swapped_corners_are_sorted(tmp_path):
    write_voc(tmp_path, {**BOXES, 'c': [('car', (20, 10, 0, 0))]})
    assert load_boxes(tmp_path) == BOXES


def test_cvat_shapes_become_boxes_or_are_listed(tmp_path):
    write_images(tmp_path / 'images')
    shapes = (
        '<box label="a" xtl="25" ytl="15" xbr="55" ybr="25" rotation="90"/>'
        '<polygon label="b" points="1,2;9,4;5,8"/><points label="c" points="1,2"/>'
        '<ellipse label="d" cx="20" cy="20" rx="10" ry="5" rotation="90"/>'
    )
    write_text(
        tmp_path / 'a.xml', f'<annotations><image name="a.png">{shapes}</image></annotations>'
    )
    expected = [('a', (35, 5, 45, 35)), ('b', (1, 2, 9, 8)), ('d', (15, 10, 25, 30))]
    assert load_boxes(tmp_path) == {'a': expected}
    (line,) = read_labels(tmp_path).skipped['shapes that are no box or outline left out']
    assert line.endswith('(points)')


def test_cvat_tracks_label_the_frames_in_which_they_are_visible(tmp_path):
    write_images(tmp_path)
    for frame, stem in enumerate('ac'):
        (tmp_path / f'{stem}.png').rename(tmp_path / f'frame_00000{frame}.PNG')
    box = '<box frame="{0}" outside="{0}" xtl="0" ytl="0" xbr="20" ybr="10"/>'
    track = f'<track label="car">{box.format(0)}{box.format(1)}</track>'
    write_text(tmp_path / 'annotations.xml', f'<annotations>{track}</annotations>')
    assert load_boxes(tmp_path) == {'frame_000000': BOX, 'frame_000001': []}


def test_labelme_circles_and_grouped_polygons_become_one_box_each(tmp_path):
    write_images(tmp_path)
    shapes = [
        dict(label='ball', shape_type='circle', points=[[20, 20], [23, 24]]),
        dict(label='car', shape_type='polygon', group_id=1, points=[[0, 0], [5, 0], [5, 5]]),
        dict(label='car', shape_type='polygon', group_id=1, points=[[15, 5], [20, 5], [20, 10]]),
        dict(label='wheel', shape_type='point', points=[[3, 3]]),
    ]
    write_text(tmp_path / 'a.json', json.dumps(dict(shapes=shapes)))
    assert load_boxes(tmp_path) == {'a': [('ball', (15, 15, 25, 25)), *BOX]}


def test_hugging_face_numbers_need_names_and_corners_need_an_area(tmp_path):
    write_images(tmp_path)
    objects = dict(bbox=[[40, 10, 60, 40]], category=[1])
    path = write_text(
        tmp_path / 'metadata.jsonl', json.dumps(dict(file_name='a.png', objects=objects))
    )
    with pytest.raises(InputError, match='category 1 has no name'):
        read_labels(tmp_path)
    write_text(tmp_path / 'classes.txt', 'car\nbus')
    with pytest.raises(InputError, match=r'look like \[x1'):
        read_labels(tmp_path)
    write_text(path, json.dumps(dict(file_name='a.png', objects=dict(objects, area=[600]))))
    assert load_boxes(tmp_path) == {'a': [('bus', (40, 10, 60, 40))]}


@pytest.mark.parametrize('entry', ['', 'images', 'labels'])
@pytest.mark.parametrize('names_path', ['classes.txt', 'labels/classes.txt'])
def test_flat_yolo_exports_are_read_from_any_of_their_directories(tmp_path, entry, names_path):
    write_images(tmp_path / 'images')
    write_text(tmp_path / 'labels/c.txt', '0 .125 .125 .25 .25')
    write_text(tmp_path / names_path, 'car')
    write_text(tmp_path / 'notes.json', '{"categories": [{"id": 0, "name": "car"}]}')
    assert load_boxes(tmp_path / entry) == {'a': [], 'b é': [], 'c': BOX}
