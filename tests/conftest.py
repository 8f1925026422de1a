import json
import os
import socket
import uuid

import open_clip
import pytest
import torch
from hypothesis import settings
from mmengine.registry import DefaultScope
from safetensors.torch import save_file

from mmreclip.demo import experiment
from mmreclip.demo.model import export_base_weights
from tests.classification.tiny import SHAPES, pretrain_model, write_domain

settings.register_profile('seeded', derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile('seeded')
# The comparisons are in fp32, on any hardware.
torch.backends.cudnn.allow_tf32 = False
os.environ['MMRECLIP_PRECISION'] = 'fp32'


@pytest.fixture(params=['cpu'] + ['cuda'] * torch.cuda.is_available())
def device(request):
    return request.param


@pytest.fixture(scope='session')
def toy(tmp_path_factory):
    """Options for the toy config, with scenes and briefly pre-trained base weights."""
    directory = tmp_path_factory.mktemp('toy')
    options = experiment.write_toy_data(directory, fraction=0.15)
    options['dapl.labeller.threshold'] = 0.35
    pretraining = {**options, **experiment.PRETRAINING, 'dapl.source_steps': 200}
    export_base_weights(
        experiment.train_toy(directory / 'run', pretraining).unwrapped_model,
        directory / 'tiny_glip.pth',
    )
    return options


@pytest.fixture
def no_network(monkeypatch):
    """Fail the test on any host lookup or connection."""
    attempts = []

    def refuse_connection(*args, **kwargs):
        attempts.append(args)
        raise OSError('no network in this test')

    monkeypatch.setattr(socket, 'getaddrinfo', refuse_connection)
    monkeypatch.setattr(socket.socket, 'connect', refuse_connection)
    yield
    assert not attempts


@pytest.fixture(scope='session', autouse=True)
def tiny_shapes(tmp_path_factory):
    directory = tmp_path_factory.mktemp('shapes')
    for name, shape in SHAPES.items():
        (directory / f'{name}.json').write_text(json.dumps(shape))
    open_clip.add_model_config(directory)
    return directory


@pytest.fixture(scope='session')
def tiny(tiny_shapes, tmp_path_factory):
    """A directory with two domains of colored shapes, and a tiny CLIP trained on the first."""
    directory = tmp_path_factory.mktemp('tiny')
    write_domain(directory / 'clean', 0)
    write_domain(directory / 'shifted', 1, shift=38)
    torch.manual_seed(0)
    save_file(
        pretrain_model(open_clip.create_model('tiny-vit')).state_dict(),
        directory / 'clip.safetensors',
    )
    return directory


@pytest.fixture(scope='session', autouse=True)
def temporary_feature_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMRECLIP_CACHE', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture(autouse=True)
def mmdet_scope():
    """Reset the default scope, which a runner changes."""
    DefaultScope.get_instance(f'test-{uuid.uuid4()}', scope_name='mmdet')
