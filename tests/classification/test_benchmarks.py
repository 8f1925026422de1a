"""Every shipped classification config, on tiny data in its benchmark's layout."""

import json
import struct
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torchvision

import mmreclip
from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.classification import TorchvisionImages
from mmreclip.classification.datasets.domain_pair import ReCLIPDomainPair
from mmreclip.classification.engine.benchmark import choose_pair, get_paper_mean, list_pairs
from mmreclip.classification.engine.reclip_hook import ReCLIPHook
from mmreclip.classification.models.prompts import format_caption
from mmreclip.cli import tools
from mmreclip.utils.settings import get_argument_names
from tests.classification.tiny import write_domain
from tests.paths import ROOT

DIRECTORIES = [
    *(f'office31/{name}/images' for name in ('amazon', 'dslr', 'webcam')),
    *(f'officehome/{name}' for name in ('Art', 'Clipart', 'Product', 'Real World')),
    *('visda2017/train', 'visda2017/validation', 'imagenet/train', 'imagenet/val', 'aid'),
    *('domainnet/real', 'domainnet/sketch'),
]
CONFIGS = sorted(path.stem for path in (ROOT / 'configs').glob('*_clip_*.py'))


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp('benchmarks')
    for seed, directory in enumerate(DIRECTORIES):
        write_domain(root / directory, seed, per_class=2)
    for domain in ('real', 'sketch'):
        files = sorted(
            file.relative_to(root / 'domainnet') for file in root.glob(f'domainnet/{domain}/*/*')
        )
        # As in the real lists, one split lacks a class.
        for split, rows in (('train', files[2::2]), ('test', files[1::2])):
            (root / f'domainnet/{domain}_{split}.txt').write_text(
                ''.join(f'{f} {n}\n' for n, f in enumerate(rows))
            )
    (root / 'mnist/MNIST/raw').mkdir(parents=True)
    for split, count in (('train', 10), ('t10k', 6)):
        pixels = np.random.default_rng(count).integers(0, 255, (count, 28, 28), np.uint8).tobytes()
        (root / f'mnist/MNIST/raw/{split}-images-idx3-ubyte').write_bytes(
            struct.pack('>4i', 2051, count, 28, 28) + pixels
        )
        (root / f'mnist/MNIST/raw/{split}-labels-idx1-ubyte').write_bytes(
            struct.pack('>2i', 2049, count) + bytes(range(count))
        )
    return root


def build_arguments(root, tiny, name):
    short_schedule = (
        ['reclip.epochs=1']
        if 'reclip' in name
        else ['dapl.source_steps=2', *['dapl.joint_steps=2'] * ('fewshot' not in name)]
    )
    model = ['model.name=tiny-vit', f'model.weights={tiny}/clip.safetensors']
    loaders = [
        'train_dataloader.num_workers=0',
        'val_dataloader.num_workers=0',
        'train_dataloader.batch_size=4',
    ]
    return [
        '--cfg-options',
        f'data_root={root}',
        'feature_cache=False',
        'quiet=True',
        *short_schedule,
        *model,
        *loaders,
    ]


@pytest.mark.parametrize('name', [name for name in CONFIGS if 'benchmarks' not in name])
def test_every_shipped_config_runs(root, tiny, tmp_path, name):
    tools.run_train_tool(
        [
            mmreclip.config_path(name),
            '--work-dir',
            str(tmp_path),
            *build_arguments(root, tiny, name),
        ]
    )
    results = json.loads((tmp_path / 'results.json').read_text())
    assert results['metric'] == 'accuracy'
    assert list(results['stages'])[-1] == ('source_only' if 'fewshot' in name else 'adapted')
    assert len(results['stages']['zero_shot']['per_class']) == 4
    assert ('each class' in results['protocol']['rule']) == ('visda' in name)


def test_one_command_runs_all_pairs_and_prints_the_papers_table(root, tiny, tmp_path, capsys):
    name = 'dapl_clip_office31'
    arguments = [
        *build_arguments(root, tiny, name),
        'benchmark.paper_model.setting.model.name=tiny-vit',
    ]
    tools.run_benchmark_tool([mmreclip.config_path(name), '--work-dir', str(tmp_path), *arguments])
    table = json.loads((tmp_path / 'benchmark.json').read_text())
    assert list(table['pairs']) == ['A>D', 'A>W', 'D>A', 'D>W', 'W>A', 'W>D']
    assert table['mean']['adapted'] == pytest.approx(
        np.mean([row['adapted'] for row in table['pairs'].values()])
    )
    printed = capsys.readouterr().out
    assert all(text in printed for text in ('98.1', '94.4', "from OpenAI's ViT-B"))
    protocol = json.loads((tmp_path / 'dslr_to_amazon/results.json').read_text())['protocol']
    assert ['dslr' in protocol['source']['path'], 'amazon' in protocol['target']['path']] == [
        True,
        True,
    ]


@pytest.mark.parametrize('name', [name for name in CONFIGS if name.startswith('dapl')])
def test_the_papers_pairs_average_to_its_mean(name):
    cfg = training.load_config(mmreclip.config_path(name), {})
    scores = [cfg.benchmark.paper[source][target] for source, target in list_pairs(cfg)]
    assert np.mean(scores) == pytest.approx(cfg.benchmark.paper_mean, abs=0.06)


@pytest.mark.parametrize(('inductive', 'target_size'), [(False, 6), (True, 10)])
def test_reclips_benchmarks_run_from_torchvision_and_from_directories(
    root, tiny, tmp_path, inductive, target_size, no_network
):
    name = 'reclip_clip_benchmarks'
    arguments = [*build_arguments(root, tiny, name), f'benchmark.inductive={inductive}']
    tools.run_benchmark_tool(
        [
            mmreclip.config_path(name),
            '--only',
            'mnist',
            'aid',
            '--work-dir',
            str(tmp_path),
            *arguments,
        ]
    )
    assert list(json.loads((tmp_path / 'benchmark.json').read_text())['pairs']) == ['aid', 'mnist']
    results = json.loads((tmp_path / 'mnist/results.json').read_text())
    assert [results['protocol'][role]['images'] for role in ('target', 'evaluation')] == [
        target_size,
        6,
    ]
    assert list(results['stages']['adapted']['per_class']) == list('0123456789')


def test_all_22_benchmarks_have_templates_and_arguments_that_torchvision_takes():
    path = mmreclip.config_path('reclip_clip_benchmarks')
    domains = training.load_config(path, {}).benchmark.domains
    assert len(domains) == 22
    for name in domains:
        cfg = training.load_config(path, {'benchmark.target': name})
        choose_pair(cfg)
        assert all('cat' in format_caption(template, 'cat') for template in cfg.model.templates)
        data = dict(cfg.val_dataloader.dataset)
        if data.pop('type') == 'TorchvisionImages':
            TorchvisionImages(**data)
            assert set(data['options']) <= set(
                get_argument_names(getattr(torchvision.datasets, data['name']))
            )
    assert [len(set(domains[name].data.names)) for name in ('gtsrb', 'fer2013', 'pcam')] == [
        43,
        7,
        2,
    ]
    assert dict(domains['country211'].data['merge'])['NZ'] == 'New Zealand'


def load_config(name, **options):
    options = {key.replace('__', '.'): value for key, value in options.items()}
    return training.load_config(mmreclip.config_path(name), options)


@pytest.mark.parametrize(
    ('name', 'options', 'pair_score', 'mean_score'),
    [
        ('dapl_clip_office31', {}, 98.1, 94.4),
        ('dapl_clip_office31', dict(model__name='ViT-B/16:laion2b_s34b_b88k'), 98.1, 94.4),
        ('dapl_clip_office31', dict(model__name='ViT-B-32'), None, None),
        ('dapl_clip_office31', dict(model__weights='random'), None, None),
        ('robust_clip_office31', dict(benchmark__source=None), None, None),
        ('dapl_clip_visda', dict(model__vfr=False), None, None),
        ('dapl_clip_visda', dict(model__name='RN101'), None, None),
        ('dapl_clip_visda_rn101', {}, 89.2, 89.2),
        ('dapl_clip_officehome_rn50', {}, 58.1, 76.5),
        ('finetune_clip_visda', {}, 92.1, 92.1),
        ('finetune_clip_visda', dict(benchmark__source=None), None, None),
        ('reclip_clip_benchmarks', {}, None, 74.94),
        ('reclip_clip_benchmarks', dict(model__name='ViT-B-16'), None, None),
        ('reclip_clip_benchmarks', dict(benchmark__inductive=True), None, None),
    ],
)
def test_a_papers_score_appears_only_in_its_setting(name, options, pair_score, mean_score):
    cfg = load_config(name, **options)
    assert get_paper_mean(cfg) == mean_score
    choose_pair(cfg)
    entries = cfg.get('paper', {})
    assert entries.get('adapted', {}).get('score') == pair_score
    assert all('OpenAI' in entry.weights for entry in entries.values())


@pytest.mark.parametrize('name', [name for name in CONFIGS if name.startswith(('dapl', 'robust'))])
def test_without_a_source_no_pair_has_one(name):
    pairs = list_pairs(load_config(name, benchmark__source=None))
    targets = {target for _, target in list_pairs(load_config(name))}
    assert sorted(pairs) == [(None, target) for target in sorted(targets)]


def test_the_source_cannot_be_the_evaluation_set():
    with pytest.raises(InputError, match='its evaluation labels'):
        choose_pair(load_config('dapl_clip_office31', benchmark__source='webcam'))


def build_reclip_hook(name, class_count, image_count):
    model = SimpleNamespace(classes=range(class_count))
    data = Mock(ReCLIPDomainPair, sizes=dict(target=image_count))
    hook = ReCLIPHook(**load_config(name).reclip)
    hook.bind(SimpleNamespace(unwrapped_model=model, domain_pair=data, step_size=64))
    return hook


@pytest.mark.parametrize(('class_count', 'method'), [(397, 'reclip'), (500, 'zero_shot')])
def test_propagation_is_on_for_sun397_and_off_for_birdsnap(class_count, method):
    hook = build_reclip_hook('reclip_clip_benchmarks', class_count, 2149)
    assert hook.pseudo_labeler.method == method


def test_reclip_on_officehome_has_the_supplements_length():
    hook = build_reclip_hook('reclip_clip_officehome', 65, 4365)
    assert sum(stage.steps for stage in hook.plan_stages()) == 50 * 69


def test_a_failed_dataset_is_named_and_the_others_finish(root, tiny, tmp_path, capsys, no_network):
    name = 'reclip_clip_benchmarks'
    arguments = ['--only', 'birdsnap', 'mnist', '--work-dir', str(tmp_path)]
    with pytest.raises(InputError, match='1 of 2 runs failed: birdsnap'):
        tools.run_benchmark_tool(
            [mmreclip.config_path(name), *arguments, *build_arguments(root, tiny, name)]
        )
    table = json.loads((tmp_path / 'benchmark.json').read_text())
    assert (list(table['pairs']), list(table['failed']), table['mean']) == (
        ['mnist'],
        ['birdsnap'],
        {},
    )
    assert capsys.readouterr().out.count('mnist') == 2  # its progress line and its table row


def test_a_users_benchmark_json_is_not_replaced(tmp_path):
    (tmp_path / 'benchmark.json').write_text('[1]')
    with pytest.raises(InputError, match='not written by mmreclip'):
        tools.run_benchmark_tool(
            [mmreclip.config_path('dapl_clip_office31'), '--work-dir', str(tmp_path)]
        )
    assert (tmp_path / 'benchmark.json').read_text() == '[1]'
