"""What earlier releases stored must still predict, resume and report."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import mmreclip
from mmreclip.classification.datasets.lists import read_list
from mmreclip.cli import tools
from mmreclip.cli.main import main
from mmreclip.detection.datasets.formats import read_labels
from mmreclip.storage.checkpoint import read_checkpoint
from mmreclip.storage.results import Results
from tests.formats.samples import (
    COMMANDS,
    SAMPLE_ROOT,
    predict_scores,
    run_command,
    write_base_weights,
)


@pytest.fixture(scope='module')
def base_weights(tmp_path_factory, tiny_shapes):
    directory = tmp_path_factory.mktemp('base_weights')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_base_weights()
    return directory


@pytest.fixture(params=sorted(path.name for path in SAMPLE_ROOT.glob('v*')))
def version_directory(request, base_weights, tmp_path, monkeypatch):
    """Change into a copy of a version's runs, with their data and base weights."""
    for directory in (base_weights, SAMPLE_ROOT / request.param / 'runs'):
        shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return SAMPLE_ROOT / request.param


@pytest.mark.parametrize('task', ['detector', 'dapl', 'reclip'])
def test_stored_adapters_open_and_predict_as_they_did(version_directory, task):
    directory = version_directory / task
    expected = json.loads((directory / 'answer.json').read_text())
    assert expected
    for name in ('adapted', 'adapter'):
        scores = predict_scores(directory / f'{name}.safetensors')
        assert scores == pytest.approx(expected, abs=1e-4)
    assert Results.read(directory).finished == 'adapted'
    if task == 'detector':
        labels = read_labels(directory / 'pseudo_labels.json', images=Path('toy/foggy'))
        assert len(labels.images) == 2
    else:
        assert len(read_list(directory / 'pseudo_labels.csv')) == 4


def test_stored_backbone_adapters_predict_as_they_did(version_directory):
    directory = version_directory / 'backbone_adapters'
    expected = json.loads((directory / 'answer.json').read_text())
    assert expected
    assert predict_scores(directory / 'adapter.safetensors') == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures('version_directory')
@pytest.mark.parametrize('name', COMMANDS)
def test_a_stored_run_predicts_scores_and_reports(name):
    expected = json.loads(Path('scores.json').read_text())[name]
    assert expected
    assert predict_scores(name) == pytest.approx(expected, abs=1e-4)
    tools.run_test_tool(
        [f'{name}/config.py', f'{name}/adapted.safetensors', '--work-dir', 'scored']
    )
    stored, scored = (Results.read(Path(each)).stages['adapted'] for each in (name, 'scored'))
    assert scored['score'] == pytest.approx(stored['score'])
    results = Results.read(Path(name))
    data = 'data/foggy_val' if 'detector' in name else 'data/shifted'
    for stage, scores in mmreclip.evaluate(name, data).stages.items():
        assert scores['per_class'] == pytest.approx(results.stages[stage]['per_class'])
    main(['report', name])
    assert 'data:image/jpeg' in Path(name, 'report.html').read_text()


@pytest.mark.usefixtures('version_directory')
@pytest.mark.parametrize('interface', ['command', 'config'])
@pytest.mark.parametrize('name', COMMANDS)
def test_a_stored_run_resumes_to_its_final_weights(name, interface):
    final_path = Path(name, 'adapted.safetensors')
    expected = read_checkpoint(final_path)['model']['weights']
    final_path.unlink()
    (interrupted_path,) = Path(name).glob('iter_*.safetensors')
    interrupted_bytes = interrupted_path.read_bytes()
    if interface == 'command':
        run_command(name, '--resume')
    else:
        tools.run_train_tool([f'{name}/config.py', '--resume'])
    assert interrupted_path.read_bytes() == interrupted_bytes  # a restart would rewrite it
    actual = read_checkpoint(final_path)['model']['weights']
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
