"""An adapter is data: loading one builds allowed registry types and nothing else."""

import sys

import pytest
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

import mmreclip
from mmreclip.apis import training
from mmreclip.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.toy import build_toy_config

CALL = dict(type='os.makedirs', name='ran')
EDITS = {
    'pipeline step': ('pipeline', CALL),
    'nested step': ('pipeline', dict(type='RandomChoice', transforms=[[CALL]])),
    'resize_type': (
        'pipeline',
        dict(type='RandomChoiceResize', scales=[(9, 9)], resize_type='os.makedirs', name='ran'),
    ),
    'bare module': ('pipeline', dict(type='planted')),
    'scope': ('pipeline', dict(type='Resize', scale=(9, 9), _scope_='planted')),
    'scope prefix': ('pipeline', dict(type='planted.Resize', scale=(9, 9))),
    'backbone': ('backbone', CALL),
    'preprocessor': ('data_preprocessor', CALL),
    'imports': ('custom_imports', dict(imports=['planted'])),
    'registered class that evaluates text': (
        'train_cfg',
        dict(assigner=dict(type='CameraMotionCompensation', warp_mode='open("ran", "w")')),
    ),
    'nested model that reads a config': (
        'backbone',
        dict(type='AdaptedGLIP', weights='random', architecture='planted.py'),
    ),
}


@pytest.fixture(scope='module')
def checkpoint_path(toy, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('stored_types')
    training.run_training(build_toy_config(toy, work_dir, dapl__target=None, dapl__joint_steps=0))
    return work_dir / 'source_only.safetensors'


def write_edited_adapter(checkpoint_path, key, value):
    state = read_checkpoint(checkpoint_path)
    if key == 'pipeline':
        state['setup']['pipeline'].insert(1, value)
    else:
        state['setup']['model'][key] = value
    path = checkpoint_path.with_name('edited.safetensors')
    write_checkpoint(path, state)
    return path


@pytest.mark.parametrize(('key', 'value'), EDITS.values(), ids=EDITS)
def test_a_type_that_is_not_allowed_is_refused(checkpoint_path, tmp_path, monkeypatch, key, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / 'planted.py').write_text('open("ran", "w").close()')
    with pytest.raises(mmreclip.InputError, match='a stored file may not build'):
        mmreclip.load(write_edited_adapter(checkpoint_path, key, value))
    assert not (tmp_path / 'ran').exists()
    assert 'planted' not in sys.modules


def test_a_transform_that_the_caller_has_registered_is_built(checkpoint_path):
    @TRANSFORMS.register_module(force=True)
    class UserTransform(BaseTransform):
        def transform(self, results):
            return results

    path = write_edited_adapter(checkpoint_path, 'pipeline', dict(type='UserTransform'))
    assert any(isinstance(step, UserTransform) for step in mmreclip.load(path).steps)
