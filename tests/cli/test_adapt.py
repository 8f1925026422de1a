import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from mmengine import Config

from mmreclip.cli import tools
from mmreclip.detection.datasets.domain_pair import DetectionDomainPair
from mmreclip.engine.hooks.dapl import DaPLTeacherHook
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli
from tests.processes import ENV
from tests.toy import are_states_equal, read_trained_weights


def read_results(directory):
    return json.loads((directory / 'results.json').read_text())


def test_saved_config_preserves_special_characters_and_reproduces_the_run(any_run, tmp_path):
    assert set(SPECIAL_CHARACTER_NAMES) <= set(Config.fromfile(any_run / 'config.py').model.classes)
    tools.run_train_tool(
        [str(any_run / 'config.py'), '--work-dir', str(tmp_path), '--cfg-options', 'quiet=True']
    )
    assert are_states_equal(
        *(
            read_trained_weights(directory / 'adapted.safetensors')
            for directory in (any_run, tmp_path)
        )
    )
    assert read_results(any_run)['stages'] == read_results(tmp_path)['stages']


def test_console_shows_the_data_summary_and_the_next_command(detector_arguments, tmp_path, capsys):
    directory, arguments = detector_arguments
    run_cli(*arguments, '--val', directory / 'foggy_val', '--work-dir', tmp_path / 'my run')
    output = capsys.readouterr().out
    for expected in (
        'target      30 images',
        '=1+1 ',
        'device ',
        '3 steps on target',
        'unreadable images left out (1)',
        'cut.png',
        'zero_shot',
    ):
        assert expected in output
    assert 'Hooks will be executed' not in output
    assert 'Hooks will be executed' in next(tmp_path.glob('my run/*/*.log')).read_text()
    assert f"mmreclip predict '{tmp_path}/my run'" in output.splitlines()[-1]


def test_a_detector_adapts_from_class_names_alone(detector_arguments, tmp_path):
    (tmp_path / 'names.txt').write_bytes(
        b'\xef\xbb\xbf' + '\r\n\r\n'.join(SPECIAL_CHARACTER_NAMES).encode()
    )
    run_cli(*detector_arguments[1], '--classes', tmp_path / 'names.txt', '--work-dir', tmp_path)
    assert (read_results(tmp_path)['stages'], read_results(tmp_path)['classes']) == (
        {},
        SPECIAL_CHARACTER_NAMES,
    )
    assert read_trained_weights(tmp_path / 'adapted.safetensors')['ptt.weight'].any()


def test_classes_select_a_case_insensitive_subset_and_labels_merge(
    detector_arguments, toy, tmp_path
):
    arguments = [a for a in detector_arguments[1] if not str(a).startswith('--wording')]
    source = ['--source', f'{toy["data_root"]}/clear', '--recipe', 'zero-shot']
    run_cli(*arguments, *source, '--work-dir', tmp_path / 'all')
    run_cli(
        *arguments,
        *source,
        '--classes',
        'PERSON, Car',
        '--merge',
        'bus=car',
        '--work-dir',
        tmp_path / 'subset',
    )
    all_counts, subset_counts = (
        read_results(tmp_path / name)['protocol']['source']['per_class']
        for name in ('all', 'subset')
    )
    assert subset_counts == {
        'PERSON': all_counts['person'],
        'Car': all_counts['car'] + all_counts['bus'],
    }


def test_a_finished_run_is_replaced_only_with_overwrite(classifier_arguments, tmp_path):
    arguments = [
        *classifier_arguments[1],
        '--classes',
        ','.join(SPECIAL_CHARACTER_NAMES),
        '--work-dir',
        tmp_path,
    ]
    run_cli(*arguments)
    before = read_trained_weights(tmp_path / 'adapted.safetensors')
    run_cli('export', tmp_path, '--out', tmp_path / 'mine.safetensors')
    with pytest.raises(SystemExit, match='already holds a run'):
        run_cli(*arguments, '--seed', 1)
    with pytest.raises(SystemExit, match='with other seed'):
        run_cli(*arguments, '--seed', 1, '--resume')
    run_cli(*arguments, '--resume')
    assert are_states_equal(before, read_trained_weights(tmp_path / 'adapted.safetensors'))
    run_cli(*arguments, '--recipe', 'zero-shot', '--overwrite')
    assert sorted(path.stem for path in tmp_path.glob('*.safetensors')) == ['mine', 'zero_shot']
    assert not (tmp_path / 'pseudo_labels.csv').exists()
    run_cli('predict', tmp_path, classifier_arguments[0] / 'shifted', '--out', tmp_path / 'out.csv')


def test_corrected_boxes_are_accepted_as_source_labels(detector_arguments, detector_run, tmp_path):
    directory, arguments = detector_arguments
    exported = tmp_path / 'a/b/labels.json'
    run_cli('export', detector_run, '--out', exported)
    content = json.loads(exported.read_text())
    assert content['images'][0]['file_name'] == '0000.png'
    assert min(annotation['score'] for annotation in content['annotations']) >= 0.35
    for annotation, category in zip(content['annotations'], (1, 2, 3), strict=False):
        annotation['category_id'] = category
    content['annotations'] = content['annotations'][:3]
    exported.write_text(json.dumps(content))
    run_cli(*arguments, '--source', exported, '--work-dir', tmp_path / 'next')
    assert read_results(tmp_path / 'next')['protocol']['source']['per_class'] == dict.fromkeys(
        SPECIAL_CHARACTER_NAMES, 1
    )

    exported.write_text(json.dumps({**content, 'info': {}}))  # as a labeling tool saves it
    with pytest.raises(SystemExit, match='--source-images'):
        run_cli(*arguments, '--source', exported, '--work-dir', tmp_path / 'without_images')
    run_cli(
        *arguments,
        '--source',
        exported,
        '--source-images',
        directory / 'foggy',
        '--work-dir',
        tmp_path / 'with_images',
    )


def test_corrected_classes_from_a_spreadsheet_are_accepted_as_source_labels(
    classifier_arguments, reclip_run, tmp_path
):
    run_cli('export', reclip_run, '--out', tmp_path / 'labels.csv')
    with (tmp_path / 'labels.csv').open(newline='') as file:
        header, *rows = csv.reader(file)
    assert header == ['image', 'label', 'score']
    assert not any(cell.startswith('=') for row in rows for cell in row)
    with (tmp_path / 'labels.csv').open('w', newline='', encoding='utf-8-sig') as file:
        corrected = [
            [image, image.split('/')[-2], score.replace('.', ',')] for image, _, score in rows
        ]
        csv.writer(file, delimiter=';').writerows([header, *corrected])
    overrides = ['--cfg-options', 'dapl.source_steps=1', 'dapl.joint_steps=1']
    run_cli(
        *classifier_arguments[1],
        '--source',
        tmp_path / 'labels.csv',
        '--work-dir',
        tmp_path / 'next',
        *overrides,
    )
    assert read_results(tmp_path / 'next')['protocol']['source']['per_class'] == dict.fromkeys(
        [*SPECIAL_CHARACTER_NAMES, 'blue_thing'], 12
    )


@pytest.mark.parametrize(
    ('extra_arguments', 'message'),
    [
        ([], 'Name the classes with --classes'),
        (['--classes', ' ,'], 'names no class'),
        (['--source', 'nowhere'], '--source nowhere does not exist'),
        (['--classes', 'a,b'], '--wording names'),
        (['--model', 'glip-tiny', '--classes', 'a'], "Did you mean 'glip-t'"),
    ],
)
def test_bad_arguments_give_one_message(detector_arguments, tmp_path, extra_arguments, message):
    with pytest.raises(SystemExit, match=f'^error: .*{message}'):
        run_cli(*detector_arguments[1], '--work-dir', tmp_path, *extra_arguments)


@pytest.mark.parametrize(('images', 'steps'), [(10, 50), (200, 150), (10**6, 3000)])
def test_step_count_scales_with_the_dataset_size(images, steps):
    hook = DaPLTeacherHook()
    hook.step_size = 2
    hook.data = SimpleNamespace(
        sizes=dict(source=images), auto_schedule=DetectionDomainPair.auto_schedule
    )
    assert hook.plan_stages()[0].steps == steps


def test_help_does_not_import_torch_numpy_or_mmengine():
    script = (
        'import sys, mmreclip.cli.main as m; m.build_parser().format_help(); '
        "assert not {'torch', 'numpy', 'mmengine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, '-c', script], check=True, env=ENV)
