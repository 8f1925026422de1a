"""The zero-shot accuracy of ViT-B/32 with `precision='int8'`, beside fp32."""

from benchmarks.accuracy.classifier_runs import get_dataset_directory, run_classifier
from benchmarks.accuracy.samples import Samples, format_mean_and_std
from benchmarks.tables import format_markdown_table
from mmreclip.storage.results import ZERO_SHOT, Results

DATASETS = ('eurosat', 'cifar100', 'webcam')


def _format_accuracy(samples: Samples, name: str, precision: str) -> str:
    data = get_dataset_directory(samples, name)
    flags = dict(target=data, val=data, recipe='zero-shot')
    run = run_classifier(samples, f'{precision}/{name}', {'precision': precision}, **flags)
    return format_mean_and_std([Results.read(run).stages[ZERO_SHOT]['score']] if run else [])


def format_table(samples: Samples) -> str:
    rows = {
        precision: [_format_accuracy(samples, name, precision) for name in DATASETS]
        for precision in ('fp32', 'int8')
    }
    return format_markdown_table(['Zero-shot accuracy', *DATASETS], rows)
