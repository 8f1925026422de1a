"""A config key is honored, refused by name, or reported if it is only inherited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config
from PIL import Image

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.cli import tools
from mmreclip.cli.main import main
from mmreclip.detection import DetectionRunner
from mmreclip.detection.datasets import pipelines
from mmreclip.detection.datasets.transforms import LoadUprightImage
from mmreclip.detection.engine.pseudo_labeler import BoxPseudoLabeler, build_view_pipeline
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.engine.config.serialization import format_config
from mmreclip.storage.results import Results
from tests.formats.samples import SAMPLE_ROOT
from tests.toy import build_toy_config, build_toy_model

LOAD, PACK = dict(type='LoadImageFromFile'), dict(type='PackDetInputs')
RESIZE = dict(type='Resize', scale=(160, 96), keep_ratio=True)
ONE_STEP = dict(dapl__source_steps=1, dapl__joint_steps=0, dapl__target=None)
FINE_TUNING_BASE = """
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=12)
custom_hooks = [dict(type='EMAHook'), dict(type='NumClassCheckHook'), dict(type='EmptyCacheHook')]
"""


def resolve_config(cfg):
    return DetectionRunner.resolve_config(cfg)


def write_child_config(toy, directory, base_text, child_text='', **options):
    """Load a config that inherits the toy config and `base_text`."""
    cfg = build_toy_config(toy, directory / 'run')
    cfg.pop('overridden_keys', None)
    (directory / 'base.py').write_text(format_config(cfg.to_dict()) + base_text)
    (directory / 'child.py').write_text(f"_base_ = 'base.py'\n{child_text}")
    return training.load_config(directory / 'child.py', options)


@pytest.fixture(scope='module')
def saved_configs(toy, tmp_path_factory):
    """The configs that a robust run saves, with and without validation data."""
    directory = tmp_path_factory.mktemp('saved')
    for name, validate in (('scored', True), ('unscored', False)):
        training.run_training(
            build_toy_config(toy, directory / name, validate, recipe='robust', **ONE_STEP)
        )
    return {name: str(directory / name / 'config.py') for name in ('scored', 'unscored')}


@pytest.mark.parametrize('run', ['scored', 'unscored'])
@pytest.mark.parametrize('part', ['val', 'test'])
def test_the_test_tool_scores_the_data_that_an_option_names(saved_configs, tmp_path, run, part):
    option = f'{part}_dataloader.dataset.path=clear'
    tools.run_test_tool([saved_configs[run], '--work-dir', str(tmp_path), '--cfg-options', option])
    assert Results.read(tmp_path).protocol['evaluation']['path'].endswith('clear')


def test_a_validation_option_is_refused_where_other_test_data_is_scored(toy, tmp_path):
    cfg = build_toy_config(toy, tmp_path, True, test_dataloader=dict(dataset=dict(path='clear')))
    apply_overrides(cfg, {'val_dataloader.dataset.path': 'pretraining'})
    with pytest.raises(InputError, match=r'Set test_dataloader\.dataset'):
        training.run_test(cfg)


def test_data_root_reaches_the_datasets_of_a_saved_config(saved_configs, toy, tmp_path):
    shutil.copytree(toy['data_root'], tmp_path / 'moved')
    cfg = resolve_config(
        training.load_config(saved_configs['scored'], {'data_root': f'{tmp_path}/moved'})
    )
    for part in ('train', 'val', 'test'):
        assert cfg[f'{part}_dataloader'].dataset.data_root == f'{tmp_path}/moved'


def test_a_saved_robust_config_gives_the_paper_recipe(saved_configs, toy, tmp_path):
    expected = resolve_config(build_toy_config(toy, tmp_path, True, dapl__guard=True, **ONE_STEP))
    options = {'recipe': 'paper', 'dapl.guard': True}
    actual = resolve_config(training.load_config(saved_configs['scored'], options))
    assert actual.dapl.pop('passes') == {}
    for key in ('model', 'dapl', 'optim_wrapper'):
        assert actual[key] == expected[key]


def test_a_version_1_config_refuses_another_recipe():
    with pytest.raises(InputError, match='recipe cannot be changed'):
        training.load_config(SAMPLE_ROOT / 'v1/runs/robust_detector/config.py', {'recipe': 'paper'})


@pytest.mark.parametrize('name', ['image_size', 'img_size'])
@pytest.mark.parametrize(
    ('child_text', 'options', 'expected'),
    [
        ('', {}, (160, 96)),
        ('image_size = (320, 192)', {}, (320, 192)),
        ('', {'image_size': (64, 64)}, (64, 64)),
    ],
)
def test_a_size_variable_of_the_config_is_left_alone(
    toy, tmp_path, name, child_text, options, expected
):
    base_text = f"{name} = (64, 64)\nlarge_scale_jitter = [dict(type='Resize', scale={name})]\n"
    cfg = resolve_config(write_child_config(toy, tmp_path, base_text, child_text, **options))
    assert cfg.train_dataloader.dataset.pipeline[1].scale == expected
    resolve_config(Config.fromstring(format_config(cfg.to_dict()), '.py'))


def test_inherited_fine_tuning_keys_are_dropped_and_reported(toy, tmp_path):
    cfg = resolve_config(write_child_config(toy, tmp_path, FINE_TUNING_BASE))
    assert cfg.custom_hooks == [dict(type='EmptyCacheHook')]
    assert cfg.ignored_keys == [
        'train_cfg.type',
        'train_cfg.max_epochs',
        'custom_hooks (EMAHook)',
        'custom_hooks (NumClassCheckHook)',
    ]


@pytest.mark.parametrize(
    ('child_text', 'message'),
    [
        ("custom_hooks = [dict(type='EMAHook')]", r'EMAHook\) is not supported'),
        ("custom_hooks = [dict(type='NumClassCheckHook')]", 'NumClassCheckHook'),
        (
            "default_hooks = dict(stop=dict(type='EarlyStoppingHook', monitor='AP50'))",
            'target labels',
        ),
        ('default_hooks = dict(checkpoint=dict(interval=1))', 'save_interval'),
        ('train_cfg = dict(max_epochs=3)', r'train_cfg\.max_epochs .* dapl\.source_steps'),
        (
            "train_dataloader = dict(sampler=dict(type='ClassAwareSampler'))",
            r'train_dataloader\.sampler',
        ),
    ],
)
def test_an_unsupported_key_of_the_user_is_refused_by_name(toy, tmp_path, child_text, message):
    with pytest.raises(InputError, match=message):
        resolve_config(write_child_config(toy, tmp_path, FINE_TUNING_BASE, child_text))


def test_a_run_without_a_logger_hook_trains(toy, tmp_path):
    runner = training.run_training(
        build_toy_config(toy, tmp_path, default_hooks__logger=None, **ONE_STEP)
    )
    assert runner.results.finished == 'source_only'


def test_glip_and_another_detector_are_not_mixed(toy, tmp_path):
    path = tmp_path / 'rtmdet.py'
    path.write_text("_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'")
    data = ['--target', toy['data_root'], '--classes', 'car', '--work-dir', str(tmp_path / 'run')]
    with pytest.raises(SystemExit, match='does not fit the model'):
        main(['adapt', 'detector', *data, '--model', str(path), '--weights', toy['model.weights']])
    with pytest.raises(InputError, match='not a GLIP config: its head is RetinaHead'):
        build_toy_model(toy, bbox_head=dict(type='RetinaHead'))


def test_flags_are_not_abbreviated(capsys):
    with pytest.raises(SystemExit):
        tools.run_test_tool(['config.py', '--show', 'adapted.safetensors'])
    assert 'unrecognized arguments: --show' in capsys.readouterr().err


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('optim_wrapper.clip_grad.max_norm', 5.0),
        ('optim_wrapper.paramwise_cfg', dict(bias_decay_mult=0.0)),
        ('model.bbox_head.loss_bbox', dict(type='GIoULoss', loss_weight=9.0)),
        ('model.test_cfg.score_thr', 0.2),
    ],
)
def test_resuming_with_another_training_setting_is_refused(saved_configs, key, value):
    with pytest.raises(InputError, match='Cannot resume'):
        training.run_training(
            training.load_config(saved_configs['unscored'], {key: value}), resume='auto'
        )


def test_caption_prompt_words_the_prompt_of_every_domain(toy, tmp_path):
    dataset = dict(
        _delete_=True,
        type='CocoDataset',
        ann_file='clear/labels.json',
        data_prefix=dict(img='clear'),
        caption_prompt=dict(bus=dict(prefix='a ', suffix=' photo')),
        pipeline=[LOAD, RESIZE, PACK],
    )
    model = training.build_runner(
        build_toy_config(toy, tmp_path, train_dataloader__dataset=dataset)
    ).unwrapped_model
    for domain in (None, 'target'):
        assert model.build_phrases(model.classes, domain)[2] == ('bus', 'a ', ' photo')


class BrightRegionDetector:
    """Detects the white pixels of a view, and rescales as a detector does."""

    def test_step(self, batch):
        (image,), (sample,) = batch['inputs'], batch['data_samples']
        rows, columns = (image[0] > 127).nonzero().T
        box = torch.tensor([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
        sample.pred_instances = type(sample.gt_instances)(
            bboxes=box / torch.tensor(sample.scale_factor).repeat(2),
            scores=torch.ones(1),
            labels=torch.zeros(1, dtype=torch.long),
        )
        return [sample]


@pytest.mark.parametrize('padding', [dict(size=(224, 224)), dict(size_divisor=128)])
def test_the_flipped_teacher_view_maps_back_through_padding(padding):
    pixels = np.zeros((96, 160, 3), np.uint8)
    pixels[20:60, 10:50] = 255
    labeler = BoxPseudoLabeler()
    pipeline = build_view_pipeline([LOAD, RESIZE, dict(type='Pad', **padding), PACK], (1.5, True))
    view = pipeline(LoadUprightImage()(dict(image=Image.fromarray(pixels))))
    boxes = labeler.label_image(BrightRegionDetector(), [view]).bboxes
    assert boxes.tolist() == [pytest.approx([10, 20, 50, 60], abs=1)]


@pytest.mark.parametrize(
    ('step', 'expected'),
    [
        (dict(type='Resize', scale=64), dict(type='Resize', scale=(128, 128))),
        (dict(type='Resize', scale=(32, 64)), dict(type='Resize', scale=(64, 128))),
        (dict(type='Pad', size=(32, 64)), dict(type='Pad', size=(64, 128))),
        (
            dict(type='RandomChoice', transforms=[[RESIZE]]),
            dict(type='RandomChoice', transforms=[[dict(RESIZE, scale=(320, 192))]]),
        ),
    ],
)
def test_every_form_of_size_is_scaled(step, expected):
    assert pipelines.scale_pipeline([step], 2, 2) == [expected]


def test_a_test_pipeline_that_moves_the_origin_is_refused(toy, tmp_path):
    pipeline = [LOAD, RESIZE, dict(type='CenterCrop', crop_size=64), PACK]
    with pytest.raises(InputError, match='CenterCrop'):
        resolve_config(
            build_toy_config(toy, tmp_path, True, val_dataloader__dataset__pipeline=pipeline)
        )


@pytest.mark.parametrize('size', [(4000, 2), (2, 4000)])
def test_a_thin_image_is_adapted_on_and_predicted(toy, tmp_path, size):
    (tmp_path / 'target').mkdir()
    Image.new('RGB', size, 'white').save(tmp_path / 'target/thin.png')
    training.run_training(
        build_toy_config(toy, tmp_path / 'run', dapl__target=str(tmp_path / 'target'))
    )
    boxes = mmreclip.load(tmp_path / 'run')(tmp_path / 'target/thin.png').boxes
    assert (boxes[:, 2:] <= size).all()
    (image,) = json.loads(Path(tmp_path, 'run/pseudo_labels.json').read_text())['images']
    assert (image['width'], image['height']) == size
