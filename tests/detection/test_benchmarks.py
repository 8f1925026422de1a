"""Preparing the benchmarks, and every shipped config."""

import json
import shutil
from pathlib import Path

import pytest
from mmdet.registry import DATASETS

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.detection.datasets.benchmarks import prepare_benchmarks
from mmreclip.detection.datasets.formats import read_labels
from mmreclip.utils.class_map import IGNORE_INDEX
from tests.benchmark_layouts import CROWD, write_layouts
from tests.paths import ROOT
from tests.toy import build_toy_config

CONFIGS = sorted(p.stem for p in (ROOT / 'configs').glob('*_glip_*.py') if 'toy' not in p.stem)


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp('benchmarks')
    write_layouts(root)
    assert len(list(prepare_benchmarks(root))) == len(list(prepare_benchmarks(root, 'all'))) == 5
    return root


def test_prepared_files_count_from_1_in_sorted_order(root):
    content = json.loads((root / 'annotations/foggy_all_val.json').read_text())
    names = [image['file_name'] for image in content['images']]
    assert names == sorted(names)
    assert len(names) == 9
    for part in ('images', 'annotations', 'categories'):
        assert [entry['id'] for entry in content[part]] == list(range(1, len(content[part]) + 1))
    classes = ['person', 'rider', 'car', 'truck', 'bus', 'train', 'motorcycle', 'bicycle']
    assert [category['name'] for category in content['categories']] == classes


def test_cityscapes_boxes_bound_the_instances_and_crowds_are_marked(root):
    for path in (root / 'cityscapes', root / 'annotations/cityscapes_train.json'):
        for _, boxes in read_labels(path).images:
            assert [(box.name, box.corners) for box in boxes if box.crowd] == [('car', CROWD)]
            assert {box.name for box in boxes} <= {'car', 'person', 'bus'}


@pytest.mark.parametrize(
    ('options', 'van'),
    [
        ({}, [(IGNORE_INDEX, 1)]),
        (dict(ignore=[]), []),
        (dict(ignore=[], merge=dict(van='car')), [(0, 0)]),
    ],
)
def test_kitti_vans_are_ignored_background_or_cars(root, options, van):
    cfg = training.load_config(mmreclip.config_path('dapl_glip_kitti2cityscapes'), {})
    dataset = DATASETS.build(
        {**cfg.train_dataloader.dataset, 'data_root': root, 'classes': ['car'], **options}
    )
    flags = [
        (box['bbox_label'], box['ignore_flag']) for box in dataset.get_data_info(0)['instances']
    ]
    assert flags == [(0, 0), *van, (IGNORE_INDEX, 1)]


@pytest.mark.parametrize(
    ('pattern', 'damage', 'message'),
    [
        ('*_beta_0.02.png', Path.unlink, 'no image like.*incomplete'),
        ('*_instanceIds.png', Path.unlink, 'no mask in gtFine'),
        ('*_leftImg8bit.png', lambda path: path.write_bytes(path.read_bytes()[:999]), 'damaged'),
        ('*.txt', Path.unlink, 'no file in label_2'),
    ],
)
def test_preparing_refuses_incomplete_data(root, tmp_path, pattern, damage, message):
    copy = Path(shutil.copytree(root, tmp_path / 'data'))
    damage(min(copy.rglob(pattern)))
    with pytest.raises(InputError, match=message):
        list(prepare_benchmarks(copy))


@pytest.mark.parametrize('name', CONFIGS)
def test_every_shipped_config_trains_and_predicts_with_no_prompt_supplied(
    root, toy, tmp_path, name
):
    tiny = build_toy_config(toy, 'unused').model
    parts = ('weights', 'backbone', 'neck', 'bbox_head', 'language_model', 'data_preprocessor')
    options = {f'model.{part}': tiny[part] for part in parts}
    options.update({'data_root': str(root), 'image_size': (160, 96), 'quiet': True})
    options.update({f'{part}_dataloader.num_workers': 0 for part in ('train', 'val')})
    cfg = training.load_config(mmreclip.config_path(name), options, tmp_path)
    cfg.dapl.update({key: 1 for key in ('source_steps', 'joint_steps')})
    results = training.run_training(cfg).results

    last = {'zero': 'zero_shot', 'source': 'source_only', 'oracle': 'oracle'}.get(
        name.split('_')[0], 'adapted'
    )
    assert list(results.stages)[-1] == last
    assert json.loads((tmp_path / f'predictions/{last}.json').read_text())['annotations']
    evaluation = results.protocol['evaluation']
    assert 'instanceIds' in evaluation['box_source']
    if 'foggy' in name:
        every_level = 'all_levels' in name
        assert evaluation['fog_level'] == ('0.005, 0.01, 0.02' if every_level else '0.02')
        assert evaluation['images'] == (9 if every_level else 3)
        assert '29.1' in results.format_table()
    if last == 'adapted':
        assert results.protocol['target']['images'] == evaluation['images']
        # The paper's figure is of adapters, so a fine-tuned run does not show it.
        paper_score = 53.1 if 'foggy' in name else 66.2
        expected_score = None if 'finetune' in name else paper_score
        assert results.paper.get('adapted', {}).get('score') == expected_score
