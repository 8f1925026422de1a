"""`make demo`: pre-train the tiny GLIP on clear scenes, then adapt it to fog with DaPL."""

from pathlib import Path
from typing import Any

from mmreclip import config_path
from mmreclip.apis import training
from mmreclip.demo.model import export_base_weights, write_bert
from mmreclip.demo.scenes import write_scenes
from mmreclip.engine.runner import AdaptationRunner

PRETRAINING = {
    'model.weights': 'random',
    'model.trainable': 'all',
    'model.ptt': False,
    'model.vfr': False,
    'dapl.target': None,
    'dapl.source_steps': 400,
    'dapl.joint_steps': 0,
    'dapl.average_over': 0.05,
    'dapl.source_view': [],
    'train_dataloader.dataset.path': 'pretraining',
    'optim_wrapper.optimizer.lr': 2e-3,
    'val_dataloader': None,
}


def write_toy_data(directory: Path, seed: int = 0, fraction: float = 1.0) -> dict[str, Any]:
    """Write `fraction` of the scenes of each dataset, and return the toy config's overrides."""
    datasets = [
        ('pretraining', 600, False),
        ('clear', 200, False),
        ('foggy', 200, True),
        ('foggy_val', 200, True),
    ]
    for index, (name, count, foggy) in enumerate(datasets):
        write_scenes(
            directory / name, round(count * fraction), 4 * seed + index, foggy, name != 'foggy'
        )
    write_bert(directory / 'bert')
    return {
        'data_root': str(directory),
        'model.language_model.name': str(directory / 'bert'),
        'model.weights': str(directory / 'tiny_glip.pth'),
    }


def train_toy(work_dir: Path, options: dict[str, Any]) -> AdaptationRunner:
    """Train the toy config with `options` by dotted key, replacing any run in `work_dir`."""
    options = {'quiet': True, 'overwrite': True, **options}
    return training.run_training(
        training.load_config(config_path('dapl_glip_toy'), options, work_dir)
    )


def run_demo(directory: Path, seeds: list[int], scene_seed: int = 0) -> None:
    """Pre-train once, then print AP50 for DaPL and the source-only baseline for each seed."""
    print(
        'This is a toy: synthetic scenes and a tiny GLIP trained from scratch. Scores say nothing'
    )
    print('about real photographs, but it runs the same code as the real configs.\n')
    print('Drawing scenes and pre-training on clear ones...', flush=True)
    toy = write_toy_data(directory / 'data', scene_seed)
    pretrained = train_toy(
        directory / 'pretraining', {**toy, **PRETRAINING, 'randomness.seed': scene_seed}
    )
    export_base_weights(pretrained.unwrapped_model, Path(toy['model.weights']))

    print('AP50 on foggy scenes. The baseline has the same steps and views, but no foggy image.\n')
    print('seed  zero-shot  stage 1  source-only baseline  adapted', flush=True)
    win_count = 0
    for seed in seeds:
        options = {**toy, 'randomness.seed': seed}
        adapted_stages = train_toy(directory / f'dapl_{seed}', options).results.stages
        baseline_stages = train_toy(
            directory / f'source_only_{seed}', {**options, 'dapl.target': None}
        ).results.stages
        zero_shot, stage_1, adapted = (
            adapted_stages[stage]['score'] for stage in ('zero_shot', 'source_only', 'adapted')
        )
        baseline = baseline_stages['source_only']['score']
        win_count += adapted > baseline
        print(
            f'{seed:4}  {zero_shot:9.1f}  {stage_1:7.1f}  {baseline:20.1f}  {adapted:7.1f}',
            flush=True,
        )

    run = directory / f'dapl_{seeds[0]}'
    print(f'\nAdapting beat the baseline on {win_count} of {len(seeds)} seeds.')
    print('Next, after `. .venv/bin/activate`:')
    print(
        f'  see the boxes:  python tools/test.py {run}/config.py {run}/adapted.safetensors '
        f'--show-dir {run}/drawn'
    )
    print('  your own data:  mmreclip adapt detector --help\n  the benchmarks: see docs/papers.md')
