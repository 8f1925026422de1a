"""The commands and code in the manual, on tiny models and data."""

import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import mmreclip
from mmreclip.cli import main, tools
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.labeled_target import get_labeled_digests
from mmreclip.storage.results import Results
from mmreclip.utils.csv_files import read_csv, write_csv
from tests.classification.tiny import write_domain
from tests.cli.conftest import run_cli
from tests.paths import ROOT
from tests.processes import write_config
from tests.toy import build_toy_config

PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]

COLOR_BY_ANIMAL = dict(cat='red', dog='yellow', horse='blue_thing')


def extract_blocks(page, language):
    return re.findall(rf'```{language}\n(.*?)```', page.read_text(), re.DOTALL)


def extract_commands(page):
    lines = '\n'.join(extract_blocks(page, 'sh')).replace('\\\n', ' ').splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_commands_parse_and_name_files_that_exist(page):
    for words in extract_commands(page):
        if words[0] == 'mmreclip':
            main.build_parser().parse_args(words[1:])
        for word in words:
            if re.fullmatch(r'(tools|configs|benchmarks|\.ci)/[\w./]+', word):
                assert (ROOT / word).exists(), word
    for link in re.findall(r'\]\(([\w./-]+)(?:#[\w-]+)?\)', page.read_text()):
        assert (page.parent / link).exists(), link


@pytest.fixture
def model_arguments(tiny, detector_arguments):
    """The flags that replace the default model of each task by a tiny one."""
    return dict(
        detector=[*detector_arguments[1][detector_arguments[1].index('--model') :]],
        classifier=['--model', 'tiny-vit', '--weights', tiny / 'clip.safetensors'],
    )


def copy_as_animals(tiny, name):
    """Copy three classes of colored shapes under the manual's class names."""
    for animal, color in COLOR_BY_ANIMAL.items():
        shutil.copytree(tiny / 'shifted' / color, f'{name}/{animal}')


def test_the_task_run_and_api_pages_run_as_written(
    toy, tiny, model_arguments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scenes = build_toy_config(toy, 'unused').data_root
    for name, toy_name in dict(
        labeled='clear', foggy='foggy', foggy_labeled='foggy_val', new_images='foggy'
    ).items():
        shutil.copytree(f'{scenes}/{toy_name}', name)
    shutil.copy('foggy/0000.png', 'street.png')
    shutil.copytree(tiny / 'shifted', 'sketches')
    copy_as_animals(tiny, 'sketches_labeled')
    for name in ('detection', 'classification', 'runs', 'evaluation'):
        for _, *words in extract_commands(ROOT / f'docs/{name}.md'):
            run_cli(*words, *model_arguments.get(words[1], []))
    tiny_model = dict(model='tiny-vit', weights=tiny / 'clip.safetensors')
    monkeypatch.setitem(vars(mmreclip), 'adapt', partial(mmreclip.adapt, **tiny_model))
    exec('\n'.join(extract_blocks(ROOT / 'docs/api.md', 'python')), {})
    outputs = (
        'boxes.json',
        'scores.json',
        'to_label.csv',
        'fog_adapter.safetensors',
        'runs/fog2/report.html',
        'drawn.png',
        'sketches.onnx',
    )
    assert all((tmp_path / name).exists() for name in outputs)


def correct_classes(path):
    """Act as the user: each file's name starts with its true class."""
    rows = [{**row, 'label': Path(row['image']).name.partition('_')[0]} for row in read_csv(path)]
    write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def correct_boxes(path, truth):
    """Act as the user: replace the predicted boxes by those of the COCO data `truth`."""
    content = json.loads(path.read_text())
    ids = {Path(image['file_name']).name: image['id'] for image in content['images']}
    id_by_true_id = {image['id']: ids.get(image['file_name']) for image in truth['images']}
    content['categories'] = truth['categories']
    content['annotations'] = [
        dict(annotation, image_id=image_id)
        for annotation in truth['annotations']
        if (image_id := id_by_true_id[annotation['image_id']]) is not None
    ]
    path.write_text(json.dumps(content))


def run_tutorial_commands(task, extra_arguments, correct_labels):
    """Run the commands from the task's first `adapt` on, and correct the output of `select`."""
    current_task = None
    for _, command, *words in extract_commands(ROOT / 'docs/tutorial.md'):
        current_task = words[0] if command == 'adapt' else current_task
        if current_task == task:
            run_cli(command, *words, *(extra_arguments if command == 'adapt' else ()))
            if command == 'select':
                correct_labels(Path(words[words.index('--out') + 1]))


def test_the_tutorial_goes_from_unlabeled_images_to_an_onnx_classifier(
    tiny, model_arguments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path('images').mkdir()
    for seed in (2, 3):
        write_domain(tmp_path / str(seed), seed, shift=38)
        for animal, color in COLOR_BY_ANIMAL.items():
            for path in Path(str(seed), color).iterdir():
                path.rename(f'images/{animal}_{seed}{path.name}')
    copy_as_animals(tiny, 'held_out')
    shutil.copy(next(Path('held_out/dog').iterdir()), 'new_image.png')
    wording = [f'--wording={a}={c.replace("_", " ")}' for a, c in COLOR_BY_ANIMAL.items()]
    run_tutorial_commands('classifier', [*model_arguments['classifier'], *wording], correct_classes)
    (snippet,) = extract_blocks(ROOT / 'docs/tutorial.md', 'python')
    exec(snippet, variables := {})
    expected = mmreclip.load('runs/second')('new_image.png')
    assert variables['label'] == expected.label == 'dog'
    assert variables['probabilities'][0] == pytest.approx(expected.probabilities, abs=0.02)
    stages = json.loads(Path('scores.json').read_text())['stages']
    assert stages['adapted']['score'] > stages['zero_shot']['score']
    note = f'{len(read_csv(Path("to_label.csv")))} of the 72 images were trained on'
    for animal in COLOR_BY_ANIMAL:
        Path('everything', animal).mkdir(parents=True)
        for path in Path('images').glob(f'{animal}_*'):
            shutil.copy(path, f'everything/{animal}')
    assert note in repr(mmreclip.evaluate('runs/second', 'everything'))


def test_the_tutorial_labels_images_for_a_detector_and_scores_it(
    toy, model_arguments, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    scenes = Path(toy['data_root'])
    Path('street').mkdir()
    for path in sorted(scenes.glob('clear/*.png'))[:24]:
        shutil.copy(path, 'street')
    shutil.copytree(scenes / 'foggy_val', 'street_held_out')
    truth = json.loads((scenes / 'clear/labels.json').read_text())
    run_tutorial_commands(
        'detector', model_arguments['detector'], partial(correct_boxes, truth=truth)
    )
    assert len(get_labeled_digests(read_checkpoint('runs/street2/adapted.safetensors'))) == 20
    assert re.search(r'AP50: \S+ points, 95% interval', capsys.readouterr().out)


def test_the_plugin_example_trains_as_written(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sources = extract_blocks(ROOT / 'docs/extending.md', 'python')
    for name, source in zip(('my_plugin.py', 'my_config.py'), sources, strict=True):
        (tmp_path / name).write_text(source)
    write_config(build_toy_config(toy, 'run'), tmp_path / 'base.py')
    tools.run_train_tool(['my_config.py'])
    results = Results.read(tmp_path / 'run')
    assert (
        sum(results.pseudo_labels['offline'].values()) == 2 * results.protocol['target']['images']
    )
