"""The feature cache: hits, invalidation and eviction."""

import os
import shutil

import pytest
import torch
from PIL import Image

from mmreclip.classification.datasets import feature_cache
from mmreclip.classification.datasets.image_source import ImageSource
from mmreclip.classification.models.dapl import AdaptedCLIP
from mmreclip.classification.models.encoders.open_clip_loading import OPENAI_PREPROCESS


@pytest.fixture
def files(tiny, tmp_path):
    return sorted(map(str, shutil.copytree(tiny / 'clean/red', tmp_path / 'images').iterdir()))


def encode_files(files, directory, seed=0, **arguments):
    """Return the features, and the number of images that the encoder processed."""
    torch.manual_seed(seed)
    model = AdaptedCLIP(name='tiny-vit', weights='random', classes=['a', 'b'], **arguments)
    counts = []
    model.towers.clip.visual.register_forward_hook(
        lambda module, inputs, out: counts.append(len(out))
    )
    store = feature_cache.FeatureStore(
        model.towers.preprocess, model.towers.device, directory, batch_size=5
    )
    return store.get_features(ImageSource(files), *model.get_extractors()), sum(counts)


def test_each_image_is_encoded_once_regardless_of_its_path(files, tmp_path):
    first, encoded_count = encode_files(files + files[:2], tmp_path / 'cache')
    assert encoded_count == 12
    moved = [str(shutil.move(file, f'{file}.moved.png')) for file in files]
    reloaded, encoded_count = encode_files(moved[::-1], tmp_path / 'cache')
    assert encoded_count == 0
    assert torch.equal(reloaded, first[:12].flip(0))


def test_the_cache_is_never_stale(files, tmp_path, monkeypatch):
    cache = tmp_path / 'cache'
    encode_files(files, cache)
    before = os.stat(files[0])  # noqa: PTH116
    Image.open(files[0]).rotate(180).save(files[0])
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert encode_files(files, cache)[1] == 1
    assert encode_files(files, cache, seed=1)[1] == 12
    assert encode_files(files, cache, quick_gelu=True)[1] == 12
    assert encode_files(files, cache, trainable='all')[1] == 12
    assert (
        encode_files(files, cache, preprocess=dict(OPENAI_PREPROCESS, resize_mode='squash'))[1]
        == 12
    )


def test_a_damaged_file_is_a_cache_miss_and_the_size_limit_holds(files, tmp_path, monkeypatch):
    expected, _ = encode_files(files, tmp_path / 'cache')
    (stored,) = (tmp_path / 'cache').rglob('*.safetensors')
    size = stored.stat().st_size
    stored.write_bytes(stored.read_bytes()[:-8])
    assert torch.equal(encode_files(files, tmp_path / 'cache')[0], expected)
    monkeypatch.setattr(feature_cache, 'MAX_CACHE_BYTES', 1.5 * size)
    encode_files(files, tmp_path / 'cache', seed=1)
    assert len(list((tmp_path / 'cache').rglob('*.safetensors'))) == 1
    assert encode_files(files, tmp_path / 'cache', seed=1)[1] == 0


def test_an_older_cache_version_is_not_served_and_is_evicted(files, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, 'VERSION', 1)
        encode_files(files, tmp_path / 'cache')
    (stale,) = (tmp_path / 'cache').rglob('*.safetensors')
    os.utime(stale, (0, 0))
    monkeypatch.setattr(feature_cache, 'MAX_CACHE_BYTES', 1.5 * stale.stat().st_size)
    assert encode_files(files, tmp_path / 'cache')[1] == 12
    assert not stale.exists()
