"""Time every command on growing inputs, for each model family.

The models are the tests' tiny ones with random weights, so that the work around them dominates.
The commands run in this process, and the times are CPU seconds without imports.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
from pathlib import Path

import open_clip
from mmengine.registry import init_default_scope
from safetensors.torch import save_file

from benchmarks.tables import format_markdown_table
from mmreclip.cli.main import main as run_cli
from mmreclip.demo.experiment import write_toy_data
from mmreclip.demo.model import export_base_weights
from mmreclip.demo.scenes import write_scenes
from mmreclip.engine.config.serialization import format_config
from tests import toy
from tests.classification import tiny, transformers_models
from tests.detection.small_detectors import write_detector
from tests.detection.transformers_models import build_detr

FAMILIES = ('glip', 'mmdet', 'transformers-detector', 'open_clip', 'transformers-clip')


def write_model(family: str, directory: Path) -> list[object]:
    """Return the task and the model's flags for `mmreclip adapt`."""
    if family == 'mmdet':
        config_path, weights = write_detector('faster-rcnn', str(directory))
        return ['detector', '--model', config_path, '--weights', weights]
    if family == 'transformers-detector':
        for component in build_detr():
            component.save_pretrained(directory / 'model')
        return ['detector', '--model', directory / 'model']
    if family == 'transformers-clip':
        return [
            'classifier',
            '--model',
            transformers_models.write_model(directory / 'model', 'clip'),
        ]
    if family == 'open_clip':
        (directory / 'tiny-vit.json').write_text(json.dumps(tiny.SHAPES['tiny-vit']))
        open_clip.add_model_config(directory / 'tiny-vit.json')
        save_file(open_clip.create_model('tiny-vit').state_dict(), directory / 'clip.safetensors')
        return ['classifier', '--model', 'tiny-vit', '--weights', directory / 'clip.safetensors']
    init_default_scope('mmdet')
    options = write_toy_data(directory, fraction=0.01)
    model = toy.build_toy_model(options, weights='random', ptt=False, vfr=False)
    export_base_weights(model, directory / 'glip.pth')
    architecture = dict(
        model=dict(model.upstream_arguments, type='GLIP'),
        test_dataloader=dict(
            dataset=dict(pipeline=toy.build_toy_config(options, '.').test_pipeline)
        ),
    )
    architecture['model']['test_cfg'] = dict(score_thr=0)  # random weights then give 100 boxes
    (directory / 'glip.py').write_text(format_config(architecture))
    return ['detector', '--model', directory / 'glip.py', '--weights', directory / 'glip.pth']


def time_commands(model_flags: list[object], image_count: int, directory: Path) -> dict[str, float]:
    """Return each command's CPU seconds on a target of `image_count` images."""
    data, run = directory / 'data', directory / 'run'
    if is_detector := model_flags[0] == 'detector':
        write_scenes(data, image_count, seed=0, foggy=True)
    else:
        tiny.write_domain(data, seed=0, per_class=image_count // len(tiny.HUES))
    suffix = '.json' if is_detector else '.csv'
    options = [] if is_detector else ['--cfg-options', 'feature_cache=False']
    commands: dict[str, list[object]] = {
        'adapt': [*model_flags, '--target', data, '--val', data, '--work-dir', run, *options],
        'predict': [run, data, '--out', directory / f'predictions{suffix}'],
        'evaluate': [run, data],
        'select': [run, '--count', 4, '--out', directory / f'selected{suffix}'],
        'export': [run, '--out', directory / f'pseudo_labels{suffix}'],
        'report': [run],
    }
    seconds = {}
    for name, arguments in commands.items():
        start = sum(os.times()[:4])
        run_cli([name, *map(str, arguments)])
        seconds[name] = sum(os.times()[:4]) - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m benchmarks.scaling', description=__doc__)
    parser.add_argument('--families', nargs='+', choices=FAMILIES, default=FAMILIES)
    parser.add_argument('--images', nargs='+', type=int, default=[20, 200, 2000])
    args = parser.parse_args()
    rows = {}
    for family in args.families:
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
            flags = write_model(family, Path(directory))
            timings = [time_commands(flags, n, Path(directory, str(n))) for n in args.images]
        rows[family] = [', '.join(f'{each[name]:.1f}' for each in timings) for name in timings[0]]
    title = f'CPU seconds for {", ".join(map(str, args.images))} images'
    print(format_markdown_table([title, *timings[0]], rows))


if __name__ == '__main__':
    main()
