"""Complete runs on a GPU. With one, the other tests' runs use it too."""

import pytest
import torch

import mmreclip
from benchmarks.speed.counting import count_operations
from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config
from tests.paths import ROOT
from tests.processes import run_ranks, write_config
from tests.toy import build_toy_config, build_toy_model, read_trained_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')
LONG_RUN_OPTIONS = dict(validate=True, dapl__source_steps=20, dapl__joint_steps=80)


@pytest.mark.parametrize(('precision', 'amp'), [('bf16', False), ('fp32', True)])
def test_a_detector_learns_in_half_precision_and_opens_on_a_cpu(
    toy, tmp_path, monkeypatch, precision, amp
):
    monkeypatch.setenv('MMRECLIP_PRECISION', precision)
    cfg = build_toy_config(toy, tmp_path, dapl__guard=True, dapl__teacher='ema', **LONG_RUN_OPTIONS)
    stages = training.run_training(cfg, amp=amp).results.stages
    assert stages['adapted']['score'] > stages['zero_shot']['score'] + 2
    image = f'{toy["data_root"]}/foggy/0000.png'
    on_cpu, on_gpu = (mmreclip.load(tmp_path, device=device)(image) for device in ('cpu', 'cuda'))
    assert on_cpu.scores[0] == pytest.approx(on_gpu.scores[0], abs=0.03)


@pytest.mark.parametrize('precision', ['fp32', 'bf16'])
def test_the_forward_pass_does_not_synchronize_the_host(toy, precision):
    head = {**build_toy_config(toy, 'unused').model.bbox_head, 'early_fuse': True}
    model = build_toy_model(toy, weights='random', bbox_head=head).cuda()
    model.precision = precision
    model(torch.zeros(2, 3, 64, 64, device='cuda'), None, 'tensor')  # caches the prompt
    images = torch.zeros(2, 3, 96, 160, device='cuda')
    with count_operations() as counts:
        model(images, None, 'tensor')
    assert counts.synchronizations == 0
    with count_operations() as counts:
        images.sum().item()
    assert counts.synchronizations == 1


def test_a_run_with_amp_resumes(toy, tmp_path):
    training.run_training(build_toy_config(toy, tmp_path / 'a'), amp=True)
    start = str(tmp_path / 'a/source_only.safetensors')
    training.run_training(build_toy_config(toy, tmp_path / 'b'), resume=start, amp=True)
    uninterrupted, resumed = (
        read_trained_weights(tmp_path / name / 'adapted.safetensors') for name in 'ab'
    )
    assert all(
        (resumed[k] - uninterrupted[k]).norm() < 0.2 * uninterrupted[k].norm()
        for k in uninterrupted
    )


@pytest.mark.parametrize('method', ['dapl', 'reclip'])
def test_a_classifier_trains_with_amp(tiny, tmp_path, method):
    runner = training.run_training(build_tiny_config(tiny, method, tmp_path), amp=True)
    trained = [value for value in runner.unwrapped_model.parameters() if value.requires_grad]
    assert all(value.is_cuda and value.isfinite().all() for value in trained)
    assert any(value.any() for value in trained)


def test_a_process_group_on_nccl_trains(toy, tmp_path):
    config = write_config(
        build_toy_config(toy, tmp_path / 'run', **LONG_RUN_OPTIONS), tmp_path / 'config.py'
    )
    command = [ROOT / 'tools/train.py', config, '--launcher', 'pytorch']
    run_ranks(command, world_size=1, CUDA_VISIBLE_DEVICES='0', NCCL_SOCKET_IFNAME='lo')
    assert all(
        value.any() for value in read_trained_weights(tmp_path / 'run/adapted.safetensors').values()
    )
