"""One finished run of each kind, made through the CLI, with special characters in class names."""

import json
import shutil
from pathlib import Path

import pytest

from mmreclip.cli.main import main
from mmreclip.engine.config.serialization import format_config
from tests.toy import build_toy_config

SPECIAL_CHARACTER_NAMES = ['<script>alert(1)', '=1+1', "'); import os; '{{$HOME:x}}\"$a$"]


def run_cli(*arguments):
    main([str(argument) for argument in arguments])


@pytest.fixture(scope='session')
def detector_arguments(toy, tmp_path_factory):
    """The tiny GLIP as an upstream config, and the toy scenes with `SPECIAL_CHARACTER_NAMES`."""
    directory = tmp_path_factory.mktemp('détection 1')
    cfg = build_toy_config(toy, 'unused')
    parts = ('backbone', 'neck', 'bbox_head', 'language_model', 'data_preprocessor')
    upstream = dict(model=dict(type='GLIP', **{part: cfg.model[part] for part in parts}))
    resize = dict(type='Resize', scale=(320, 192), keep_ratio=True)
    upstream['test_dataloader'] = dict(dataset=dict(pipeline=[cfg.load, resize, cfg.pack]))
    (directory / 'upstream.py').write_text(format_config(upstream))
    for name in ('clear', 'foggy', 'foggy_val'):
        shutil.copytree(Path(toy['data_root'], name), directory / name)
    for labels in directory.glob('*/labels.json'):
        content = json.loads(labels.read_text())
        for category, name in zip(content['categories'], SPECIAL_CHARACTER_NAMES, strict=True):
            category['name'] = name
        labels.write_text(json.dumps(content))
    (directory / 'foggy/cut.png').write_bytes(b'\x89PNG')
    wording = [
        f'--wording={name}={word}'
        for name, word in zip(SPECIAL_CHARACTER_NAMES, ('car', 'person', 'bus'), strict=True)
    ]
    model = [
        '--model',
        directory / 'upstream.py',
        '--weights',
        toy['model.weights'],
        '--size',
        '160x96',
    ]
    overrides = [
        '--cfg-options',
        'dapl.source_steps=3',
        'dapl.joint_steps=3',
        'dapl.labeller.threshold=0.35',
        'dapl.labeller.ignore_above=0.2',
    ]
    return directory, [
        'adapt',
        'detector',
        '--target',
        directory / 'foggy',
        '--target-domain',
        'foggy',
        *wording,
        *model,
        *overrides,
    ]


@pytest.fixture(scope='session')
def detector_run(detector_arguments):
    directory, arguments = detector_arguments
    run_cli(
        *arguments,
        '--source',
        directory / 'clear',
        '--val',
        directory / 'foggy_val',
        '--work-dir',
        directory / 'run',
    )
    return directory / 'run'


@pytest.fixture(scope='session')
def classifier_arguments(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp('classification 1')
    for domain in ('clean', 'shifted'):
        shutil.copytree(tiny / domain, directory / domain)
        for old, new in zip(('red', 'yellow', 'GreenThing'), SPECIAL_CHARACTER_NAMES, strict=True):
            (directory / domain / old).rename(directory / domain / new)
    wording = [
        f'--wording={name}={word}'
        for name, word in zip(
            SPECIAL_CHARACTER_NAMES, ('red', 'yellow', 'green thing'), strict=True
        )
    ]
    model = ['--model', 'tiny-vit', '--weights', tiny / 'clip.safetensors']
    return directory, ['adapt', 'classifier', '--target', directory / 'shifted', *wording, *model]


@pytest.fixture(scope='session')
def dapl_run(classifier_arguments):
    directory, arguments = classifier_arguments
    labeled_arguments = ['--source', directory / 'clean', '--val', directory / 'shifted']
    run_cli(
        *arguments,
        *labeled_arguments,
        '--work-dir',
        directory / 'dapl',
        '--cfg-options',
        'dapl.source_steps=9',
        'dapl.joint_steps=9',
    )
    return directory / 'dapl'


@pytest.fixture(scope='session')
def reclip_run(classifier_arguments):
    directory, arguments = classifier_arguments
    names = ','.join([*SPECIAL_CHARACTER_NAMES, 'blue_thing'])
    run_cli(*arguments, '--classes', names, '--recipe', 'paper', '--work-dir', directory / 'reclip')
    return directory / 'reclip'


@pytest.fixture(params=['detector_run', 'dapl_run', 'reclip_run'])
def any_run(request):
    return request.getfixturevalue(request.param)
