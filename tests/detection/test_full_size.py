"""The benchmark configs with the whole GLIP-T architecture, on real Cityscapes and KITTI files."""

import json

import pytest
import torch
from PIL import Image

from mmreclip.cli import tools
from mmreclip.detection.datasets.benchmarks import prepare_benchmarks
from mmreclip.storage.weights import read_weights
from tests.benchmark_layouts import write_fog
from tests.paths import ROOT, SHARED, needs_shared
from tests.toy import read_trained_weights
from tests.upstream.cases import REFERENCE_DIRECTORY

WEIGHTS = REFERENCE_DIRECTORY / 'glip-t.pth'
pytestmark = [
    needs_shared,
    pytest.mark.skipif(
        not WEIGHTS.exists(), reason="needs the random GLIP-T of upstream's recording"
    ),
]


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp('real')
    (root / 'cityscapes').mkdir()
    for part in ('kitti', 'cityscapes/gtFine', 'cityscapes/leftImg8bit'):
        (root / part).symlink_to(SHARED / 'data' / part)
    for path in (SHARED / 'data/cityscapes/leftImg8bit').glob('*/*/*.png'):
        scene = path.name.removesuffix('_leftImg8bit.png')
        write_fog(
            Image.open(path).convert('RGB'),
            root / 'cityscapes',
            *path.parts[-3:-1],
            scene,
            ['0.02'],
        )
    list(prepare_benchmarks(root))
    # Random boxes are selected only if the teacher's views agree, so raise their size and score.
    state = read_weights(WEIGHTS)
    state['bbox_head.head.bbox_pred.bias'][2:] = 30
    for name in ('bias0', 'centerness.bias'):
        state[f'bbox_head.head.{name}'].fill_(6)
    torch.save(state, root / 'glip.pth')
    return root


@pytest.mark.parametrize('name', ['dapl_glip_foggy', 'dapl_glip_kitti2cityscapes'])
def test_all_three_stages_run_and_the_test_tool_repeats_the_boxes(root, tmp_path, name):
    config = str(ROOT / f'configs/{name}.py')
    options = [
        '--work-dir',
        str(tmp_path),
        '--cfg-options',
        f'data_root={root}',
        f'model.weights={root}/glip.pth',
        'image_size=(256,128)',
    ]
    tools.run_train_tool([config, *options, 'dapl.source_steps=2', 'dapl.joint_steps=2'])
    assert sum(
        json.loads((tmp_path / 'results.json').read_text())['pseudo_labels']['offline'].values()
    )
    first, last = (
        read_trained_weights(tmp_path / f'{stage}.safetensors')
        for stage in ('source_only', 'adapted')
    )
    assert len(first) == 12
    for key, value in first.items():
        assert value.any(), key
        assert not torch.equal(value, last[key]), key
    tools.run_test_tool(
        [
            config,
            str(tmp_path / 'adapted.safetensors'),
            '--out',
            str(tmp_path / 'out.json'),
            *options,
        ]
    )
    actual, expected = (
        json.loads((tmp_path / file).read_text())
        for file in ('out.json', 'predictions/adapted.json')
    )
    assert actual['annotations'] == expected['annotations'] != []
