"""The stored samples and how they are made. Never regenerate a released version's directory.

`python -m tests.formats.samples v2` writes the samples of a new version.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import open_clip
import torch
from mmengine.registry import init_default_scope
from PIL import Image
from safetensors.torch import save_file

import mmreclip
from mmreclip.cli.main import main
from mmreclip.demo.experiment import write_toy_data
from mmreclip.engine.config.serialization import format_config
from tests.classification.tiny import SHAPES, write_domain
from tests.toy import build_toy_config, build_toy_model

SAMPLE_ROOT = Path(__file__).parent
IMAGE = np.random.RandomState(0).randint(0, 255, (96, 160, 3), np.uint8)

DETECTOR = (
    'adapt detector --source data/clear --target data/foggy --val data/foggy_val '
    '--model architecture.py --weights glip.safetensors --source-domain clear '
    '--target-domain foggy --cfg-options dapl.source_steps=2 dapl.joint_steps=4 save_interval=2 '
    'model.test_cfg.max_per_img=2 dapl.labeller.threshold=0.0'
)
CLASSIFIER = (
    'adapt classifier --target data/shifted --val data/shifted --model tiny-vit '
    '--weights clip.safetensors --cfg-options feature_cache=False save_interval=2 '
    'train_dataloader.batch_size=6'
)
DAPL = f'{CLASSIFIER} dapl.source_steps=2 dapl.joint_steps=4'
FINE_TUNING = 'model.ptt=False model.vfr=False optim_wrapper.optimizer.lr=1e-3 model.trainable='
COMMANDS = {
    'robust_detector': DETECTOR,
    'fine_tuned_detector': (
        f'{DETECTOR} {FINE_TUNING}[backbone.conv1,neck.lateral_convs,bbox_head.head.scales,'
        'language_model.language_backbone.body.model.embeddings.LayerNorm] --recipe paper'
    ),
    'robust_classifier': f'{DAPL} --source data/clean --target-domain shifted',
    'fine_tuned_classifier': (
        f'{DAPL} {FINE_TUNING}[towers.clip.visual.proj,towers.clip.ln_final] '
        '--source data/clean --recipe paper'
    ),
    'reclip': f'{CLASSIFIER} reclip.epochs=1 --recipe paper',
}


def run_command(name, *flags):
    main([*COMMANDS[name].split(), '--work-dir', name, *flags])


def write_base_weights():
    """Write, in the current directory, weights that are the same under any version of torch."""
    init_default_scope('mmdet')
    toy = write_toy_data(Path('toy'), fraction=0.01)
    models = {
        'glip': build_toy_model(toy, weights='random'),
        'clip': open_clip.create_model('tiny-vit'),
    }
    for name, model in models.items():
        state = {
            key: torch.tensor(
                0.1 * np.random.RandomState(zlib.crc32(key.encode())).standard_normal(value.shape)
            ).float()
            for key, value in model.state_dict().items()
            if not key.startswith(('ptt', 'vfr'))
        }
        save_file(state, f'{name}.safetensors')
    return toy


def predict_scores(path):
    result = mmreclip.load(path, device='cpu')(IMAGE)
    return (result.scores[:5] if hasattr(result, 'scores') else result.probabilities).tolist()


def write_inputs(toy):
    """Write the images, which are stored too: a run's fingerprint depends on their bytes."""
    write_toy_data(Path('data'), fraction=0.1)
    for name in ('pretraining', 'bert'):
        shutil.rmtree(f'data/{name}')
    for path in Path('data').glob('*/labels.json'):
        content = json.loads(path.read_text().replace('.png', '.jpg'))
        content['images'] = content['images'][:3]
        content['annotations'] = [
            annotation for annotation in content['annotations'] if annotation['image_id'] <= 3
        ]
        path.write_text(json.dumps(content))
        for image in sorted(path.parent.glob('*.png'))[3:]:
            image.unlink()
    write_domain(Path('data/clean'), 0, per_class=1)
    write_domain(Path('data/shifted'), 1, per_class=6)
    for path in list(Path('data').rglob('*.png')):
        Image.open(path).save(path.with_suffix('.jpg'), quality=30)
        path.unlink()
    cfg = build_toy_config(toy, 'unused')
    parts = ('backbone', 'neck', 'bbox_head', 'language_model', 'data_preprocessor')
    architecture = dict(
        model=dict(type='GLIP', **{part: cfg.model[part] for part in parts}),
        test_dataloader=dict(dataset=dict(pipeline=cfg.test_pipeline)),
    )
    Path('architecture.py').write_text(format_config(architecture))


def write_samples(output_directory):
    for module in list(sys.modules.values()):  # samples must hold relative paths
        if module.__name__.startswith('mmreclip'):
            vars(module).update(
                dict.fromkeys({'resolve_path', 'resolve_local_path'} & {*vars(module)}, str)
            )
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        contextlib.chdir(temporary_directory),
    ):
        Path('tiny-vit.json').write_text(json.dumps(SHAPES['tiny-vit']))
        open_clip.add_model_config(Path('tiny-vit.json').absolute())
        write_inputs(write_base_weights())
        for name in COMMANDS:
            run_command(name)
        Path('scores.json').write_text(
            json.dumps({name: predict_scores(name) for name in COMMANDS})
        )
        excluded = ('toy', 'tiny-vit.json', '[gc]lip.*', 'report.html', '.lock', '2???????_*')
        shutil.copytree('.', output_directory, ignore=shutil.ignore_patterns(*excluded))


if __name__ == '__main__':
    write_samples(SAMPLE_ROOT.resolve() / sys.argv[1] / 'runs')
