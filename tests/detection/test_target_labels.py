import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from mmreclip.apis import training
from mmreclip.detection.datasets.images import UnlabelledImages
from mmreclip.detection.datasets.target_labels import read_pinned_labels
from mmreclip.engine.sampler import SampleSpec
from mmreclip.errors import InputError
from tests.toy import build_toy_config

PIPELINE = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]
# As CVAT exports it, after the second image's only box was deleted.
CVAT_COCO = dict(
    info=dict(contributor='', date_created='', description='', url='', version='', year=''),
    categories=[dict(id=1, name='Bus', supercategory=''), dict(id=2, name='car', supercategory='')],
    images=[
        dict(id=1, width=40, height=30, file_name='2.png', license=0, date_captured=0),
        dict(id=2, width=40, height=30, file_name='0.png', license=0, date_captured=0),
    ],
    annotations=[
        dict(
            id=1,
            image_id=1,
            category_id=1,
            segmentation=[],
            area=200.0,
            bbox=[5.0, 6.0, 20.0, 10.0],
            iscrowd=0,
            attributes=dict(occluded=False, rotation=0.0),
        )
    ],
)
LABEL_STUDIO_COCO = dict(
    images=[
        dict(width=40, height=30, id=0, file_name='images/3fa85f64-0.png'),
        dict(width=40, height=30, id=1, file_name='images/5b2e90c1-2.png'),
    ],
    categories=[dict(id=0, name='bus')],
    annotations=[dict(id=0, image_id=1, category_id=0, bbox=[5, 6, 20, 10], ignore=0, iscrowd=0)],
)
CVAT_XML = """<annotations><version>1.1</version>
<image id="0" name="0.png" width="40" height="30"/>
<image id="1" name="2.png" width="40" height="30">
<box label="bus" source="manual" occluded="0" xtl="5.00" ytl="6.00" xbr="25.00" ybr="16.00"/>
</image></annotations>"""


@pytest.fixture
def target(tmp_path):
    (tmp_path / 'target').mkdir()
    for index in range(3):
        Image.new('RGB', (40, 30), (index, 0, 0)).save(tmp_path / f'target/{index}.png')
    return UnlabelledImages(str(tmp_path / 'target'), pipeline=PIPELINE, classes=['car', 'bus'])


def write_json(path, content, **changes):
    path.write_text(json.dumps({**content, **changes}))
    return str(path)


def test_the_exports_of_labeling_tools_give_the_same_labels(target, tmp_path):
    (tmp_path / 'annotations.xml').write_text(CVAT_XML)
    paths = [
        write_json(tmp_path / 'instances_default.json', CVAT_COCO),
        write_json(tmp_path / 'result.json', LABEL_STUDIO_COCO),
        tmp_path / 'annotations.xml',
    ]
    results = [read_pinned_labels(config, target) for config in [*paths, paths]]
    for pinned in results:
        assert pinned.image_indices.tolist() == [0, 2]
        assert (pinned.rows.image_indices.tolist(), pinned.rows.labels.tolist()) == ([2], [1])
        assert pinned.rows.bboxes.tolist() == [[5, 6, 25, 16]]
    assert len({pinned.compute_fingerprint() for pinned in results}) == 1


def test_crowds_and_ignored_names_are_not_trained_on(target, tmp_path):
    (box,) = CVAT_COCO['annotations']
    annotations = [box, {**box, 'category_id': 2, 'iscrowd': 1}]
    path = write_json(tmp_path / 'labels.json', CVAT_COCO, annotations=annotations)
    pinned = read_pinned_labels(dict(path=path, ignore=['bus']), target)
    assert pinned.rows.is_selected.tolist() == [False, False]


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        (dict(categories=[dict(id=1, name='buss')]), "2.png: 'buss' is not one of the classes"),
        (dict(images=[dict(id=1, file_name='7.png')]), 'not in the target'),
        (dict(images=[dict(id=n, file_name='2.png') for n in (1, 2)]), 'listed twice'),
        (dict(images=[dict(id=1, file_name='2.png', width=80, height=60)]), 'was drawn on'),
        (dict(annotations=[{**CVAT_COCO['annotations'][0], 'score': 0.1}]), '--min-score'),
        (dict(images=[], annotations=[]), 'name no image'),
    ],
)
def test_bad_labels_are_refused(target, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_pinned_labels(write_json(tmp_path / 'labels.json', CVAT_COCO, **changes), target)


@pytest.fixture
def toy_labels(toy):
    """The true labels of the toy's first validation image, and of a second one left empty."""
    content = json.loads(Path(toy['data_root'], 'foggy_val/labels.json').read_text())
    first, second = content['images'][:2]
    annotations = [each for each in content['annotations'] if each['image_id'] == first['id']]
    return {**content, 'images': [first, second], 'annotations': annotations}


def build_config(toy, directory, labels, **options):
    """Return a short run whose target is the toy's first three validation images."""
    target = dict(type='UnlabelledImages', path='foggy_val', pattern='000[0-2].png', _delete_=True)
    options = dict(dapl__source_steps=0, dapl__joint_steps=2, dapl__target=target, **options)
    return build_toy_config(toy, directory, dapl__target_labels=labels, **options)


@pytest.mark.parametrize('teacher', ['offline', 'ema'])
def test_a_batch_holds_the_given_boxes_and_no_others(toy, toy_labels, tmp_path, teacher):
    labels = write_json(tmp_path / 'labels.json', toy_labels)
    options = dict(dapl__teacher=teacher, dapl__labeller__threshold=0.05)
    runner = training.run_training(build_config(toy, tmp_path / 'run', labels, **options))
    data = runner.domain_pair
    batch = data.build_batch([SampleSpec('target', index, 0) for index in range(3)])
    with torch.no_grad():
        runner.pseudo_labeler.label_batch(runner.unwrapped_model, batch)
    labeled, empty, unlabeled = (sample.gt_instances for sample in batch['data_samples'])
    names = {each['id']: each['name'] for each in toy_labels['categories']}
    assert sorted(runner.unwrapped_model.classes[label] for label in labeled.labels) == sorted(
        names[each['category_id']] for each in toy_labels['annotations']
    )
    assert len(labeled) and not len(empty) and len(unlabeled)


def test_resuming_needs_the_same_labels_at_any_path(toy, toy_labels, tmp_path):
    labels, run = write_json(tmp_path / 'labels.json', toy_labels), tmp_path / 'run'
    training.run_training(build_config(toy, run, labels))
    moved = shutil.move(labels, str(tmp_path / 'moved.json'))
    assert training.run_training(build_config(toy, run, moved), 'auto').results.finished
    edited = write_json(tmp_path / 'edited.json', toy_labels, annotations=[])
    for other_labels in (edited, None):
        with pytest.raises(InputError, match='with other target_labels'):
            training.run_training(build_config(toy, run, other_labels), 'auto')


@pytest.mark.parametrize(('source', 'is_warned'), [('foggy_val', True), ('clear', False)])
def test_a_source_of_target_images_points_to_target_labels(toy, tmp_path, source, is_warned):
    shutil.copytree(Path(toy['data_root'], source), tmp_path / 'copy')
    cfg = build_config(
        toy, tmp_path / 'run', None, train_dataloader__dataset__path=str(tmp_path / 'copy')
    )
    cfg.dapl.target.pattern = None
    runner = training.build_runner(cfg)
    runner.build_domain_pair()
    assert any('--target-labels' in each for each in runner.results.warnings) == is_warned
