"""A saved run under MMPretrain's own dataset, metric, runner and inferencer."""

import importlib.util

import pytest
from mmengine import Config
from mmengine.runner import Runner

from mmreclip.apis import training
from tests.classification.tiny import build_tiny_config

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec('mmpretrain'), reason='needs MMPretrain'
)


@pytest.mark.parametrize('method', ['dapl', 'reclip'])
def test_mmpretrain_gives_the_same_accuracy_and_labels(tiny, tmp_path, method):
    from mmpretrain import ImageClassificationInferencer

    dataset = dict(type='mmpretrain.CustomDataset', data_root=str(tiny / 'shifted'))
    classes = sorted(path.name for path in (tiny / 'shifted').iterdir())
    cfg = build_tiny_config(tiny, method, tmp_path, model__classes=classes)
    cfg.val_dataloader.dataset = dataset
    accuracy = training.run_training(cfg).results.stages['adapted']['score']

    saved, checkpoint = (
        Config.fromfile(tmp_path / 'config.py'),
        str(tmp_path / 'adapted.safetensors'),
    )
    upstream_runner = Runner(
        model=saved.model,
        work_dir=str(tmp_path / 'upstream_runner'),
        default_scope='mmpretrain',
        load_from=checkpoint,
        test_cfg={},
        test_evaluator=dict(type='Accuracy'),
        test_dataloader=dict(
            batch_size=5,
            sampler=dict(type='DefaultSampler', shuffle=False),
            dataset=dict(dataset, pipeline=saved.test_dataloader.dataset.pipeline),
        ),
    )
    assert upstream_runner.test()['accuracy/top1'] == pytest.approx(accuracy)

    files = sorted(tiny.glob('shifted/*/*'))
    predictions = ImageClassificationInferencer(str(tmp_path / 'config.py'), checkpoint)(
        [str(f) for f in files]
    )
    is_correct = [
        prediction['pred_class'] == file.parent.name
        for prediction, file in zip(predictions, files, strict=True)
    ]
    assert 100 * sum(is_correct) / 48 == pytest.approx(accuracy)
