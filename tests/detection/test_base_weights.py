import functools
import hashlib
import http.server
import json
import threading
import zipfile
from pathlib import Path

import mmdet
import pytest
import torch
import yaml
from mmengine import ConfigDict, MessageHub
from mmengine.runner import save_checkpoint

from mmreclip import InputError
from mmreclip.detection.models.glip import detector, model_zoo
from mmreclip.storage.weights import SkipRandomInitialization, fetch_weights, read_weights
from tests.paths import SHARED, needs_shared
from tests.toy import build_toy_model

IDS = 'language_model.language_backbone.body.model.embeddings.position_ids'


@pytest.fixture
def state(toy):
    return {**torch.load(toy['model.weights'])['state_dict'], IDS: torch.arange(512)[None]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve `tmp_path` on the loopback address, with an empty download cache."""
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(('127.0.0.1', 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f'http://127.0.0.1:{httpd.server_port}'
        httpd.shutdown()


def test_the_released_names_are_mmdets_five():
    listed = yaml.safe_load(
        (Path(mmdet.__file__).parent / '.mim/configs/glip/metafile.yml').read_text()
    )
    pretrained = {
        f'mmdet::glip/{m["Name"]}.py': Path(m['Weights']).name
        for m in listed['Models']
        if 'pretrain' in m['Name']
    }
    assert {config: Path(url).name for config, url in model_zoo.MODEL_ZOO.values()} == pretrained
    # Parity is shown on T (A), T and L, so the other two must be T's architecture.
    first, *others = (
        model_zoo.load_upstream_config(name).model for name in ('glip-t', 'glip-t-b', 'glip-t-c')
    )
    assert all(other == first for other in others)


def test_a_released_name_downloads_once_and_survives_init_weights(
    toy, state, server, tmp_path, monkeypatch, request
):
    torch.save({'state_dict': state}, tmp_path / 'file')
    name = f'glip-{hashlib.sha256((tmp_path / "file").read_bytes()).hexdigest()[:8]}.pth'
    (tmp_path / 'file').rename(tmp_path / name)
    monkeypatch.setitem(
        model_zoo.MODEL_ZOO, 'glip-t', model_zoo.ModelZooEntry('', f'{server}/{name}')
    )
    model = build_toy_model(toy, weights='glip-t')
    model.init_weights()
    assert all(
        torch.equal(model.state_dict()[key], value) for key, value in state.items() if key != IDS
    )
    request.getfixturevalue('no_network')
    assert build_toy_model(toy, weights='glip-t').base_hash == build_toy_model(toy).base_hash


def test_a_download_with_the_wrong_hash_is_not_cached(toy, state, server, tmp_path):
    torch.save({'state_dict': state}, tmp_path / 'glip-0123abcd.pth')
    with pytest.raises(InputError, match=r'Could not download.*hash'):
        build_toy_model(toy, weights=f'{server}/glip-0123abcd.pth')
    assert not [path for path in (tmp_path / 'cache').rglob('*') if path.is_file()]


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (lambda state: state.pop('bbox_head.head.bias0'), r'1 missing \(bbox_head.head.bias0\)'),
        (lambda state: state.update({'bbox_head.head.bias0': torch.ones(2)}), '1 of another shape'),
    ],
)
def test_weights_that_do_not_fit_are_an_error(toy, state, tmp_path, change, message):
    change(state)
    torch.save({'state_dict': state}, tmp_path / 'other.pth')
    with pytest.raises(InputError, match=message):
        build_toy_model(toy, weights=tmp_path / 'other.pth')


def test_the_released_layout_loads_and_unused_tensors_are_logged(toy, state, tmp_path, monkeypatch):
    messages = []
    monkeypatch.setattr(
        'mmreclip.storage.weights.print_log', lambda message, *_: messages.append(message)
    )
    state = {name: value[None] if value.dim() == 0 else value for name, value in state.items()}
    assert state['bbox_head.head.scales.0.scale'].shape == (1,)
    torch.save({**state, 'bbox_head.head.cls_logits.bias': torch.ones(3)}, tmp_path / 'flat.pth')
    assert (
        build_toy_model(toy, weights=tmp_path / 'flat.pth').base_hash
        == build_toy_model(toy).base_hash
    )
    (message,) = messages
    assert 'bbox_head.head.cls_logits.bias' in message


@needs_shared
@pytest.mark.parametrize('name', ['glip-t-a', 'glip-t', 'glip-l'])
def test_the_tensor_list_of_each_released_file_loads(name, tmp_path):
    listed = json.loads((SHARED / 'models/released_glip_tensors.json').read_text())[name]
    # Expanded scalars keep the file small.
    state = {
        key: torch.tensor(2, dtype=getattr(torch, dtype)).expand(shape)
        for key, (dtype, shape) in listed.items()
    }
    torch.save(state, tmp_path / 'released.pth')
    model = detector.AdaptedGLIP(tmp_path / 'released.pth', architecture=name)
    assert all((value == 2).all() for value in model.parameters() if not value.requires_grad)


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), 'w')


def test_an_mmengine_training_checkpoint_loads_and_runs_no_code(toy, state, tmp_path):
    message_hub = MessageHub('checkpoint')
    message_hub.update_scalar('train/loss', 1.0)
    meta = dict(dataset_meta=ConfigDict(classes=('car',)), hook=CreatesFile(tmp_path / 'ran'))
    wrapped = {f'module.{name}': value for name, value in state.items()}
    checkpoint = dict(meta=meta, state_dict=wrapped, message_hub=message_hub.state_dict())
    save_checkpoint(checkpoint, str(tmp_path / 'epoch_12.pth'))
    assert (
        build_toy_model(toy, weights=tmp_path / 'epoch_12.pth').base_hash
        == build_toy_model(toy).base_hash
    )
    assert not (tmp_path / 'ran').exists()


def write_truncated(path):
    torch.save({'weight': torch.ones(1000)}, path)
    path.write_bytes(path.read_bytes()[:2000])


def write_torchscript_archive(path):
    with zipfile.ZipFile(path, 'w') as archive:
        for name in ('data.pkl', 'constants.pkl', 'code/__torch__.py'):
            archive.writestr(f'model/{name}', b'')


def write_microsoft_checkpoint(path):
    torch.save({'model': {'module.rpn.head.bias0': torch.ones(1)}, 'iteration': 1}, path)


@pytest.mark.parametrize(
    ('write_file', 'message'),
    [
        (write_truncated, 'is damaged'),
        (lambda path: path.write_text('<html>404</html>'), 'not a PyTorch or safetensors file'),
        (write_microsoft_checkpoint, "Microsoft's GLIP.*glip_to_mmdet"),
        (write_torchscript_archive, 'TorchScript'),
    ],
)
def test_an_unusable_file_is_refused_with_its_format(toy, tmp_path, write_file, message):
    write_file(tmp_path / 'other.pth')
    with pytest.raises(InputError, match=message):
        build_toy_model(toy, weights=tmp_path / 'other.pth')


def test_two_urls_with_the_same_file_name_are_cached_apart(server, tmp_path):
    for name in 'ab':
        (tmp_path / name).mkdir()
        (tmp_path / name / 'best.pth').write_text(name)
    assert [fetch_weights(f'{server}/{name}/best.pth').read_text() for name in 'ab'] == ['a', 'b']


def test_a_recompressed_weights_file_gives_the_same_tensors(tmp_path):
    expected = dict(weight=torch.arange(1000.0))
    torch.save(expected, tmp_path / 'stored.pth')
    with (
        zipfile.ZipFile(tmp_path / 'stored.pth') as source,
        zipfile.ZipFile(tmp_path / 'deflated.pth', 'w', zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    for name in ('stored.pth', 'deflated.pth'):
        torch.testing.assert_close(read_weights(tmp_path / name), expected)


def test_skipping_initialization_draws_buffers_but_no_parameters():
    state = torch.get_rng_state()
    with SkipRandomInitialization():
        torch.nn.Linear(4, 4), torch.nn.Conv2d(2, 2, 3), torch.nn.Embedding(4, 4)
        assert torch.get_rng_state().equal(state)
        assert torch.zeros(4).normal_().all()
