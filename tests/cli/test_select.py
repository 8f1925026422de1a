import json
import shutil

import pytest

from mmreclip.storage.results import Results
from mmreclip.utils.csv_files import read_csv
from tests.cli.conftest import SPECIAL_CHARACTER_NAMES, run_cli


def read_names(path):
    return [image['file_name'] for image in json.loads(path.read_text())['images']]


def test_a_detector_goes_through_two_rounds(detector_arguments, detector_run, tmp_path, capsys):
    directory, arguments = detector_arguments
    first, second, run = tmp_path / 'first.json', tmp_path / 'second.json', tmp_path / 'run'
    run_cli('select', detector_run, '--count', 5, '--out', first, '--copy-images', tmp_path / 'up')
    content = json.loads(first.read_text())
    assert sorted(read_names(first)) == sorted(path.name for path in (tmp_path / 'up').iterdir())
    assert len(set(read_names(first))) == 5
    assert [each['name'] for each in content['categories']] == SPECIAL_CHARACTER_NAMES
    assert content['annotations'] and not any('score' in each for each in content['annotations'])

    shutil.copytree(directory / 'foggy_val', tmp_path / 'val')
    labels = json.loads((tmp_path / 'val/labels.json').read_text())
    shutil.copy(tmp_path / 'up' / read_names(first)[0], tmp_path / 'val/copy.png')
    labels['images'].append(dict(id=10_000, file_name='copy.png'))
    (tmp_path / 'val/labels.json').write_text(json.dumps(labels))
    capsys.readouterr()
    run_cli(*arguments, '--target-labels', first, '--val', tmp_path / 'val', '--work-dir', run)
    assert capsys.readouterr().out.count('left out of the scores') == 1
    protocol = Results.read(run).protocol
    assert protocol['evaluation']['images'] == len(labels['images']) - 1
    assert sum(protocol['target_labels']['per_class'].values()) == len(content['annotations'])

    with pytest.raises(SystemExit, match='holds the labels'):
        run_cli('select', run, '--count', 1, '--out', first, '--overwrite')
    run_cli('select', run, '--count', 10_000, '--out', second)
    assert len(read_names(second)) == protocol['target']['images'] - 5
    assert not {*read_names(first)} & {*read_names(second)}
    output = capsys.readouterr()
    assert 'are left to label' in output.err and f'--target-labels {first} {second}' in output.out


@pytest.mark.parametrize('name', ['dapl_run', 'reclip_run'])
def test_a_classifier_writes_its_predictions(name, request, tmp_path):
    run = request.getfixturevalue(name)
    run_cli('select', run, '--count', 8, '--out', tmp_path / 'chosen.csv')
    assert (tmp_path / 'chosen.csv').read_text().startswith('image,label')
    rows = read_csv(tmp_path / 'chosen.csv')
    images = [tmp_path / row['image'] for row in rows]
    assert len(set(images)) == 8 and len({image.parent for image in images}) == 4
    run_cli('predict', run, *images, '--out', tmp_path / 'predicted.csv')
    assert [row['label'] for row in read_csv(tmp_path / 'predicted.csv')] == [
        row['label'] for row in rows
    ]


def test_bad_arguments_are_refused_and_nothing_is_written(dapl_run, tmp_path):
    (tmp_path / 'mine.csv').write_text('my labels')
    run_cli('export', dapl_run, '--out', tmp_path / 'adapter.safetensors')
    out = ['--out', tmp_path / 'new.csv', '--count', 3]
    for arguments, message in [
        ([dapl_run, *out, '--count', 0], '--count must be'),
        ([dapl_run, *out, '--out', tmp_path / 'mine.csv'], 'exists already'),
        ([dapl_run, *out, '--out', tmp_path / 'new.json'], r'must name a \.csv'),
        ([dapl_run, *out, '--copy-images', tmp_path], 'new or empty'),
        ([dapl_run, *out, '--copy-images', dapl_run.parent / 'shifted/up'], 'add images'),
        ([tmp_path / 'adapter.safetensors', *out], 'is an adapter'),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_cli('select', *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ['adapter.safetensors', 'mine.csv']
    assert (tmp_path / 'mine.csv').read_text() == 'my labels'
