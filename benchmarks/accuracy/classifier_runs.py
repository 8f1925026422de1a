"""Runs of LAION's CLIP ViT-B/32 on class directories, and the scores of the files they write."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from benchmarks.accuracy.samples import Samples
from mmreclip.apis.classifier_config import build_classifier_config
from mmreclip.classification.models import base
from mmreclip.methods.calibration import compute_calibration_error
from mmreclip.utils.csv_files import read_csv
from mmreclip.utils.images import find_images

MODEL = 'hf-hub:laion/CLIP-ViT-B-32-laion2B-s34B-b79K'
OFFICE_DOMAINS = ('amazon', 'dslr', 'webcam')
DATASETS = ('eurosat', 'mnist', 'cifar100', *OFFICE_DOMAINS)

# No run here changes the base model, so it is loaded and hashed once for all of them.
_build_encoder = cache(base.build_encoder)


class Scores(NamedTuple):
    """In percent."""

    accuracy: float
    calibration_error: float


def get_dataset_directory(samples: Samples, name: str) -> Path:
    """Return the directory that holds the class directories of `name`."""
    data = samples.directory / 'data'
    return data / 'office31' / name / 'images' if name in OFFICE_DOMAINS else data / name


def list_images(samples: Samples, name: str) -> list[Path]:
    return find_images(get_dataset_directory(samples, name))


def link_images(samples: Samples, name: str, paths: Sequence[Path]) -> Path:
    """Return a directory with a link to each image, under the name of its parent directory."""
    links = {f'{path.parent.name}/{path.name}': path for path in paths}
    return samples.create_links(f'classifier/data/{name}', links)


def run_classifier(
    samples: Samples, name: str, options: dict[str, Any] | None = None, **flags: Any
) -> Path | None:
    """Run `mmreclip adapt classifier`, and return its directory if it has finished."""
    run_name, request = f'classifier/{name}', dict(flags, model=MODEL)
    with patch.object(base, 'build_encoder', _build_encoder):
        results = samples.run_adaptation(run_name, build_classifier_config, request, options or {})
    return samples.work_dir / run_name if results else None


def get_image_key(path: str | Path) -> tuple[str, ...]:
    """Return an image's class directory and file name, which identify it in a dataset."""
    return Path(path).parts[-2:]


def score_file(path: Path, excluded: Sequence[Path] = ()) -> Scores:
    """Score a run's CSV file against each image's directory name, without the images `excluded`."""
    excluded_keys = set(map(get_image_key, excluded))
    rows = [row for row in read_csv(path) if get_image_key(row['image']) not in excluded_keys]
    is_correct = torch.tensor([row['label'] == Path(row['image']).parent.name for row in rows])
    scores = torch.tensor([float(row['score']) for row in rows])
    return Scores(
        100 * float(is_correct.float().mean()), 100 * compute_calibration_error(scores, is_correct)
    )


def score_target(run: Path, stage: str = 'adapted', excluded: Sequence[Path] = ()) -> Scores:
    """Score the predictions of a stage's model on the run's target."""
    return score_file(run / 'evidence' / f'{stage}.csv', excluded)


def run_default(samples: Samples, name: str, seed: int = 0) -> Path | None:
    """Adapt to all of the dataset `name` with the defaults."""
    directory = get_dataset_directory(samples, name)
    return run_classifier(
        samples, f'default/{name}_{seed}', target=directory, val=directory, seed=seed
    )
