import json

import pytest
import torch

from mmreclip.apis import training
from mmreclip.demo.scenes import write_scenes
from mmreclip.storage.checkpoint import read_checkpoint
from tests.detection.small_detectors import build_small_config
from tests.processes import run_ranks, write_config
from tests.toy import build_toy_config, read_trained_weights

SCRIPT = """
import sys, torch
from mmreclip.apis import training
cfg = training.load_config(sys.argv[1], {'launcher': 'pytorch'}, sys.argv[2])
runner = training.build_runner(cfg)
before = {name: value.clone() for name, value in runner.unwrapped_model.state_dict().items()}
runner.train()
after = runner.unwrapped_model.state_dict()
changed = {name.split('.')[0] for name in before if not torch.equal(before[name], after[name])}
assert runner.world_size == 2 and changed == {'ptt', 'vfr'}, changed
assert any('running_mean' in name for name in before)
"""
WRAPPER_SCRIPT = """
import sys, torch
from mmengine.dist import all_gather
from mmreclip.apis import training
for path in sys.argv[1:]:
    runner = training.build_runner(training.load_config(path, {'launcher': 'pytorch'}))
    model = runner.unwrapped_model
    before = {name: value.clone() for name, value in model.state_dict().items()}
    runner.train()
    after = model.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == model.get_adapted_tensors().keys(), changed
    assert all(torch.equal(*all_gather(after[name])) for name in sorted(changed))
"""


@pytest.mark.parametrize('favour_small', [False, True])
def test_two_processes_equal_one_and_change_no_frozen_tensor(toy, tmp_path, favour_small):
    write_scenes(tmp_path / 'odd', 11, seed=9, foggy=True)

    def build_config(batch_size):
        return build_toy_config(
            toy,
            tmp_path / 'one',
            validate=True,
            train_dataloader__batch_size=batch_size,
            val_dataloader__batch_size=1,
            val_dataloader__dataset__path=str(tmp_path / 'odd'),
            dapl__target__pattern='000[0-8].png',
            model__neck__norm_cfg=dict(type='BN'),
            model__weights='random',
            model__favour_small=favour_small,
            model__test_cfg=dict(score_thr=0.0, max_per_img=10),
            dapl__labeller=dict(threshold=0.0),
            optim_wrapper__optimizer=dict(_delete_=True, type='SGD', lr=0.01),
        )

    one = training.run_training(build_config(2)).results
    # With a batch of 1, one rank sees only the source in stage 3 and the other only the target.
    run_ranks(
        ['-c', SCRIPT, write_config(build_config(1), tmp_path / 'toy.py'), str(tmp_path / 'two')]
    )
    two = json.loads((tmp_path / 'two/results.json').read_text())
    assert two['pseudo_labels'] == one.pseudo_labels
    assert two['stages']['adapted']['score'] == pytest.approx(
        one.stages['adapted']['score'], abs=0.01
    )
    files = [tmp_path / run / 'adapted.safetensors' for run in ('one', 'two')]
    images = [read_checkpoint(file)['method']['pseudo_labels']['images'] for file in files]
    assert torch.equal(*images)
    torch.testing.assert_close(*map(read_trained_weights, files), rtol=1e-3, atol=1e-6)


def test_two_processes_label_as_one_and_train_the_same_adapters_of_mmdet_detectors(toy, tmp_path):
    """Each process draws its own RoIs and denoising queries, so the weights differ from one's."""

    def build_config(family, name, batch_size):
        work_dir = tmp_path / family / name
        return build_small_config(
            toy, family, work_dir, dapl__source_steps=0, train_dataloader__batch_size=batch_size
        )

    families = ('faster-rcnn', 'dino')
    paths = [
        write_config(build_config(each, 'two', 1), tmp_path / f'{each}.py') for each in families
    ]
    run_ranks(['-c', WRAPPER_SCRIPT, *paths])
    for family in families:
        training.run_training(build_config(family, 'one', 2))
        one, two = (
            read_checkpoint(tmp_path / family / name / 'adapted.safetensors')
            for name in ('one', 'two')
        )
        assert one['method']['pseudo_labels']['taught'].any()
        torch.testing.assert_close(one['method']['pseudo_labels'], two['method']['pseudo_labels'])
        torch.testing.assert_close(
            one['model']['weights']['score_thresholds'], two['model']['weights']['score_thresholds']
        )
