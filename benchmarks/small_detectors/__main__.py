"""Train small detectors on the demo's clear scenes with mmdet's runner, then adapt them to fog.

Usage: python -m benchmarks.small_detectors WORK_DIR [--seeds 0 1 2]
"""

import argparse
from pathlib import Path
from typing import Any

from mmengine.runner import Runner

from benchmarks.small_detectors.configs import build_mmdet_config
from mmreclip.apis import training
from mmreclip.apis.detector_config import build_detector_config
from mmreclip.apis.request import AdaptRequest
from mmreclip.demo.experiment import write_toy_data
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.engine.config.serialization import format_config

NUM_EPOCHS = 6


def train_with_mmdet(family: str, data_root: Path, directory: Path) -> tuple[Path, Path]:
    """Return the config file and the `epoch_N.pth` that mmdet's runner wrote in `directory`."""
    cfg = build_mmdet_config(family, data_root, NUM_EPOCHS)
    config_path, checkpoint = directory / 'mmdet.py', directory / f'epoch_{NUM_EPOCHS}.pth'
    if not checkpoint.exists():
        cfg.work_dir = str(directory)
        Runner.from_cfg(cfg).train()
    config_path.write_text(format_config(cfg.to_dict()))
    return config_path, checkpoint


def adapt_detector(request: AdaptRequest, options: dict[str, Any]) -> dict[str, float]:
    """Do what `mmreclip adapt detector` does, and return each stage's AP50."""
    cfg = build_detector_config(request)
    apply_overrides(cfg, {'quiet': True, 'overwrite': True, 'precision': 'fp32', **options})
    stages = training.run_training(cfg).results.stages
    return {name: stage['score'] for name, stage in stages.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('work_dir', type=Path)
    parser.add_argument('--families', nargs='+', default=['faster-rcnn', 'rtmdet'])
    parser.add_argument('--seeds', nargs='+', type=int, default=[0, 1, 2])
    parser.add_argument('--recipe', choices=['robust', 'paper'], default='robust')
    args = parser.parse_args()

    data_root = args.work_dir / 'data'
    write_toy_data(data_root)
    print('AP50 on foggy scenes. Source-only has the same steps and views, but no foggy image.\n')
    print('| Detector | Seed | Checkpoint | Source-only | Adapted |\n|---|---|---|---|---|')
    for family in args.families:
        config_path, checkpoint = train_with_mmdet(family, data_root, args.work_dir / family)
        for seed in args.seeds:
            adapted, source_only = (
                adapt_detector(
                    AdaptRequest(
                        target=str(data_root / 'foggy'),
                        source=str(data_root / 'clear'),
                        val=str(data_root / 'foggy_val'),
                        work_dir=str(args.work_dir / family / f'{name}_{seed}'),
                        model=str(config_path),
                        weights=str(checkpoint),
                        recipe=args.recipe,
                        seed=seed,
                    ),
                    options,
                )
                for name, options in (('adapted', {}), ('source_only', {'dapl.target': None}))
            )
            scores = adapted['zero_shot'], source_only['source_only'], adapted['adapted']
            cells = [family, str(seed), *(f'{score:.1f}' for score in scores)]
            print(f'| {" | ".join(cells)} |', flush=True)


if __name__ == '__main__':
    main()
