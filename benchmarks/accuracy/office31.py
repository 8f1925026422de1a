"""Runs on Office-31, with a word for each domain."""

from typing import Any

from benchmarks.accuracy.classifier_runs import get_dataset_directory, run_classifier
from benchmarks.accuracy.samples import Samples
from mmreclip.storage.results import Results

DOMAIN_WORDS = dict(amazon='product', dslr='DSLR', webcam='webcam')


def run_pair(
    samples: Samples,
    name: str,
    pair: tuple[str | None, str],
    options: dict[str, Any],
    **changes: Any,
) -> Results | None:
    """Run `mmreclip adapt classifier` with config `options` and `changes` to its flags."""
    source, target = pair
    flags = dict(
        source=source and get_dataset_directory(samples, source),
        source_domain=source and DOMAIN_WORDS[source],
        target=get_dataset_directory(samples, target),
        target_domain=DOMAIN_WORDS[target],
        val=get_dataset_directory(samples, target),
    )
    run = run_classifier(samples, f'office31/{name}', options, **{**flags, **changes})
    return Results.read(run) if run else None
