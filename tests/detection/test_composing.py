"""The examples in docs/composing.md, as written, and mmdet's own tools."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import mmdet
import pytest
from mmengine.hooks import Hook

from mmreclip.apis import training
from mmreclip.engine.config.serialization import format_config
from tests.paths import ROOT
from tests.toy import are_states_equal, build_toy_config, read_trained_weights

EXAMPLES = re.findall(r'```python\n(.*?)```', (ROOT / 'docs/composing.md').read_text(), re.DOTALL)
MY_DATASET = """
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='Resize', scale=(160, 96), keep_ratio=True),
    dict(type='PackDetInputs'),
]
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='CocoDataset',
        metainfo=dict(classes=('bus', 'car', 'person')),  # the JSON has car, person, bus
        data_root='data/coco',
        ann_file='annotations/instances_train2017.json',
        data_prefix=dict(img='train2017'),
        pipeline=pipeline,
    ),
)
"""


@pytest.fixture
def project(toy, tmp_path, monkeypatch):
    """A directory with the toy scenes where the examples expect COCO and the foggy images."""
    monkeypatch.chdir(tmp_path)
    scenes, coco = Path(toy['data_root']), tmp_path / 'data/coco'
    (coco / 'annotations').mkdir(parents=True)
    for split, name in (('train', 'clear'), ('val', 'foggy_val')):
        shutil.copytree(scenes / name, coco / f'{split}2017')
        content = json.loads((scenes / name / 'labels.json').read_text())
        content['images'] = content['images'][:2]
        content['annotations'] = [a for a in content['annotations'] if a['image_id'] <= 2]
        names = set(mmdet.datasets.CocoDataset.METAINFO['classes']) - {'car', 'person', 'bus'}
        content['categories'] += [
            dict(id=10 + i, name=name) for i, name in enumerate(sorted(names))
        ]
        (coco / f'annotations/instances_{split}2017.json').write_text(json.dumps(content))
    (tmp_path / 'data/my_foggy_images').mkdir()
    shutil.copy(scenes / 'foggy/0000.png', tmp_path / 'data/my_foggy_images')
    (tmp_path / 'my_dataset.py').write_text(MY_DATASET)
    return tmp_path


class BoxTokenRecorderHook(Hook):
    """Collects the words of each source box's positive tokens."""

    def __init__(self):
        self.words = {}

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        model = runner.unwrapped_model
        for sample in data_batch['data_samples']:
            if 'train2017' in sample.img_path:
                prompt = model.language_model.tokenize(
                    model.build_phrases(model.classes, sample.domain)
                )
                tokens = prompt.class_tokens[sample.gt_instances.labels].bool()
                decode = model.language_model.tokenizer.decode
                self.words[Path(sample.img_path).name] = [decode(prompt.ids[row]) for row in tokens]


PRETRAIN = EXAMPLES[0].replace('16xb2_ms-2x_funtune_coco', 'pretrain_obj365')


@pytest.mark.parametrize('text', [*EXAMPLES, PRETRAIN], ids=['funtune', 'own dataset', 'pretrain'])
def test_the_examples_run_and_each_box_has_the_tokens_of_its_class(project, toy, text):
    (project / 'mine.py').write_text(text)
    options = {
        'model.weights': 'random',
        'model.language_model.name': toy['model.language_model.name'],
        'image_size': (160, 96),
        'dapl.source_steps': 1,
        'dapl.joint_steps': 1,
        'quiet': True,
    }
    runner, hook = (
        training.build_runner(training.load_config('mine.py', options)),
        BoxTokenRecorderHook(),
    )
    runner.register_hook(hook)
    runner.train()
    assert (project / 'work_dirs/mine/adapted.safetensors').exists()
    content = json.loads((project / 'data/coco/annotations/instances_train2017.json').read_text())
    names = {category['id']: category['name'] for category in content['categories']}
    assert hook.words == {
        image['file_name']: [
            names[a['category_id']] for a in content['annotations'] if a['image_id'] == image['id']
        ]
        for image in content['images']
    }


def test_mmdets_train_script_gives_the_same_weights(toy, tmp_path, monkeypatch):
    cfg = build_toy_config(toy, tmp_path / 'native')
    (tmp_path / 'toy.py').write_text(format_config(cfg.to_dict()))
    training.run_training(cfg)
    script = str(Path(mmdet.__file__).parent / '.mim/tools/train.py')
    monkeypatch.setenv('LOCAL_RANK', '0')
    monkeypatch.setattr(
        sys, 'argv', [script, str(tmp_path / 'toy.py'), '--work-dir', str(tmp_path / 'upstream')]
    )
    runpy.run_path(script, run_name='__main__')
    assert are_states_equal(
        *(
            read_trained_weights(tmp_path / run / 'adapted.safetensors')
            for run in ('native', 'upstream')
        )
    )
