"""Dataset directories: splits, tables inside them, and accounting."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmreclip import InputError
from mmreclip.apis import training
from mmreclip.apis.classifier_config import build_classifier_config
from mmreclip.apis.request import AdaptRequest
from mmreclip.classification import BareImages, ClassifiedImages
from mmreclip.classification.models.prompts import derive_wording
from mmreclip.storage.checkpoint import write_checkpoint

CLASSES = ['mug', 'pen']
# An image's path, the table that lists it, and that table's header and row.
LAYOUTS = {
    'class directories': ('{split}/{label}/{name}.png', None, '', ''),
    'splits in images': ('images/{split}/{label}/{name}.png', None, '', ''),
    'images in splits': ('{split}/Images/{label}/{name}.png', None, '', ''),
    'hugging face': (
        '{split}/{name}.png',
        '{split}/metadata.csv',
        'file_name,label',
        '{name}.png,{label}',
    ),
    'root metadata': ('{split}/{name}.png', 'metadata.csv', 'file_name,label', '{path},{label}'),
    'json lines': (
        'data/{split}/{name}.png',
        'data/{split}/metadata.jsonl',
        '',
        '{{"file_name": "{name}.png", "label": "{label}"}}',
    ),
    'roboflow': (
        '{split}/{name}.png',
        '{split}/_classes.csv',
        'filename,mug,pen',
        '{name}.png,{one_hot}',
    ),
    'kaggle': ('{split}_images/{name}.png', '{split}.csv', 'id,label', '{name},{label}'),
    'lists': ('images/{split}{name}.png', '{split}.txt', '', '{path} {label}'),
    'path lists': ('{label}/{split}{name}.png', '{split}.txt', '', '{path}'),
    'split column': (
        '{split}{name}.png',
        'labels.csv',
        'image,split,label',
        '{path},{split},{label}',
    ),
    'split column alone': (
        '{label}/{split}{name}.png',
        'splits.csv',
        'image,set',
        '{path},{split}',
    ),
}


def write_images(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new('RGB', (8, 8)).save(root / name, 'PNG')


def write_dataset(root, layout, splits):
    """Return {split: {path: class}}. Where a layout allows it, all splits reuse the file names."""
    image_format, table_format, header, row_format = LAYOUTS[layout]
    expected = {split: {} for split in splits}
    for split in splits:
        for label, one_hot, name in zip(CLASSES, ['1,0', '0,1'], ['0', '1'], strict=True):
            fields = dict(split=split, label=label, name=name, one_hot=one_hot)
            path = image_format.format(**fields)
            write_images(root, path)
            expected[split][str(root / path)] = label
            if table_format:
                table = root / table_format.format(**fields)
                text = table.read_text() if table.exists() else header
                table.write_text(f'{text}\n{row_format.format(path=path, **fields)}')
    return expected


def read_labels(dataset):
    images, labels = dataset.select_labeled_images(CLASSES)
    return {name: CLASSES[label] for name, label in zip(images.names, labels, strict=True)}


@pytest.mark.parametrize('layout', LAYOUTS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    train=st.sampled_from(['train', 'Training', 'train_set']),
    validation=st.sampled_from(['val', 'Valid', 'validation', 'dev', 'TEST']),
    has_test=st.booleans(),
)
def test_no_layout_puts_an_image_in_both_source_and_validation(
    tmp_path_factory, layout, train, validation, has_test
):
    root = tmp_path_factory.mktemp('data')
    extra = ['test'] if has_test and validation != 'TEST' else []
    expected = write_dataset(root, layout, [train, validation, *extra])
    source, evaluation = (ClassifiedImages(str(root), split=split) for split in ('train', 'val'))
    assert read_labels(source) == expected[train]
    assert read_labels(evaluation) == expected[validation]
    assert BareImages(str(root)).load_image_source()[0].names == sorted(expected[train])
    assert any('test split is used' in note for note in evaluation.notes) == (validation == 'TEST')
    assert source.skipped == evaluation.skipped == {}


@pytest.mark.parametrize('layout', ['class directories', 'hugging face', 'kaggle', 'lists'])
def test_a_training_split_is_never_used_for_validation(tmp_path, layout):
    expected = write_dataset(tmp_path, layout, ['train'])
    assert read_labels(ClassifiedImages(str(tmp_path))) == expected['train']
    with pytest.raises(InputError, match='no validation split'):
        read_labels(ClassifiedImages(str(tmp_path), split='val'))


def test_training_labels_are_not_applied_to_test_images_of_the_same_names(tmp_path):
    write_images(tmp_path, 'train/1.png', 'test/1.png')
    (tmp_path / 'labels.csv').write_text('id,label\n1,mug\n')
    with pytest.raises(InputError, match='could be any of'):
        read_labels(ClassifiedImages(str(tmp_path), split='val'))


def test_an_image_directory_is_used_or_refused(tmp_path):
    write_images(tmp_path, 'photos/a.png', 'photos/b.png', 'tables/mug/c.png', 'tables/pen/d.png')
    arguments = dict(path=str(tmp_path / 'tables'), images=str(tmp_path / 'photos'))
    with pytest.raises(InputError, match='would be unused'):
        read_labels(ClassifiedImages(**arguments))
    (tmp_path / 'tables/labels.csv').write_text('a.png,pen\n')
    dataset = ClassifiedImages(**arguments)
    assert read_labels(dataset) == {str(tmp_path / 'photos/a.png'): 'pen'}
    assert dataset.skipped == {
        'images that labels.csv does not list left out': [str(tmp_path / 'photos/b.png')]
    }


def test_every_file_is_used_or_named(tmp_path):
    unused = ['extra', 'train/loose.png', 'train/mug/clip.mp4', 'train/mug/@eaDir', 'train/old.csv']
    write_images(tmp_path, 'train/mug/a.png', 'train/pen/a.png', 'val/mug/a.png', 'extra/a.png')
    write_images(tmp_path, *unused[1:3], 'train/mug/@eaDir/a.png/THUMB.jpg')
    (tmp_path / 'train/old.csv').write_text('image,label\nmug/a.png,pen\n')
    dataset = ClassifiedImages(str(tmp_path))
    assert list(read_labels(dataset).values()) == CLASSES
    names = [name for group in dataset.skipped.values() for name in group]
    assert sorted(names) == sorted(str(tmp_path / name) for name in unused)


@pytest.mark.parametrize(
    ('classes', 'expected'),
    [
        (['n02085620-Chihuahua', 'n02085782-Japanese_spaniel'], ['chihuahua', 'japanese spaniel']),
        (['0_cat', '1-GuineaPig'], ['cat', 'guinea pig']),
        (['3-wheeler', 'car'], []),
        (['1 kg', '2 kg'], []),
        (['001.ak47', '002.american-flag'], []),
    ],
)
def test_ids_are_dropped_from_the_wording(classes, expected):
    assert list(derive_wording(classes).values()) == expected


def test_only_new_runs_get_the_derived_wording(tmp_path):
    write_images(tmp_path, 'dogs/Images/n02085620-Chihuahua/a.png', 'dogs/Images/pug/a.png')
    path, work_dir = str(tmp_path / 'dogs'), tmp_path / 'run'
    state = dict(
        name='adapted', loop=dict(iter=1, epoch=1), model={}, setup=dict(model=dict(wording=[]))
    )
    write_checkpoint(work_dir / 'adapted.safetensors', state)
    new, resumed = (
        build_classifier_config(
            AdaptRequest(path, str(work_dir), source=path, resume=resume)
        ).model.wording
        for resume in (False, True)
    )
    assert (dict(new), dict(resumed)) == ({'n02085620-Chihuahua': ['chihuahua']}, {})


def test_a_label_column_without_a_table_is_refused(tmp_path):
    write_images(tmp_path, 'mug/a.png', 'pen/a.png')
    with pytest.raises(InputError, match='--label-column needs a table'):
        build_classifier_config(
            AdaptRequest(str(tmp_path), 'run', source=str(tmp_path), label_column='species')
        )


def run_zero_shot(root, source, val, options=()):
    """Return the `protocol` of a run's results. Its target is `data/test`."""
    request = AdaptRequest(
        str(root / 'data/test'),
        str(root / 'run'),
        source=str(root / source),
        val=str(root / val),
        model='tiny-vit',
        weights='random',
        recipe='zero-shot',
    )
    cfg = build_classifier_config(request)
    cfg.merge_from_dict(dict(options, quiet=True, feature_cache=False))
    training.build_runner(cfg).train()
    return json.loads((root / 'run/results.json').read_text())['protocol']


@pytest.mark.usefixtures('tiny')
def test_a_run_refuses_validation_images_in_the_source(tmp_path):
    write_dataset(tmp_path / 'data', 'class directories', ['train', 'test'])
    (tmp_path / 'leaky.txt').write_text('data/train/mug/0.png mug\ndata/test/pen/1.png pen\n')
    with pytest.raises(InputError, match=r'1 of the 2 validation images.*also source images'):
        run_zero_shot(tmp_path, 'leaky.txt', 'data')


@pytest.mark.usefixtures('tiny')
def test_one_set_may_be_named_for_both_even_with_shots(tmp_path):
    write_images(tmp_path / 'data/test', 'mug/a.png', 'mug/b.png', 'pen/a.png')
    options = {'train_dataloader.dataset.shots': 1}
    protocol = run_zero_shot(tmp_path, 'data/test', 'data/test', options)
    assert 'both the source and the validation set' in protocol['evaluation']['notes'][0]


@pytest.mark.usefixtures('tiny')
def test_a_run_records_its_split_and_completes_without_a_damaged_image(tmp_path):
    write_dataset(tmp_path / 'data', 'class directories', ['train', 'test'])
    content = bytearray((tmp_path / 'data/test/mug/0.png').read_bytes())
    content[content.index(b'IDAT') + 6] ^= 0xFF
    (tmp_path / 'data/test/mug/damaged.png').write_bytes(content)
    evaluation = run_zero_shot(tmp_path, 'data', 'data')['evaluation']
    assert (Path(evaluation['path']).name, evaluation['images']) == ('test', 2)
    assert 'damaged.png' in evaluation['skipped']['unreadable images left out'][0]
    assert 'test split is used' in evaluation['notes'][0]
    assert 'transductive' in evaluation['notes'][-1]
