"""A feature cache. Its key is the extractor's key and the image's content."""

import os
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from mmengine.dist import all_gather_object, get_dist_info
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mmreclip.classification.datasets.image_source import DIGEST_BYTES, ImageSource
from mmreclip.classification.models.base import FeatureExtractor
from mmreclip.classification.models.encoders.base import Preprocess
from mmreclip.engine.sampler import collate_identity
from mmreclip.utils.files import atomic_write
from mmreclip.utils.progress import track_progress

VERSION = 3  # of the file format and of image decoding
MAX_CACHE_BYTES = 8 * 2**30  # for all versions together; DomainNet takes 3 GB with ViT-B/16
MAX_FILE_ROWS = 8192  # a crash loses the features of at most this many images

FeatureByDigest = dict[bytes, np.ndarray]


def get_default_cache_directory() -> Path:
    return Path(os.environ.get('MMRECLIP_CACHE') or Path.home() / '.cache/mmreclip', 'features')


class PixelBatchDataset(Dataset):
    """Maps a list of image indices to their preprocessed (N, 3, H, W) batch."""

    def __init__(self, images: ImageSource, preprocess: Preprocess) -> None:
        self.images, self.preprocess = images, preprocess

    def __getitem__(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self.preprocess(self.images.load_image(index)) for index in indices])


class FeatureStore:
    """Caches a frozen extractor's features on disk, and a trained one's until its key changes.

    Args:
        preprocess, device: the encoder's.
        directory: of the disk cache. None disables it.
    """

    def __init__(
        self,
        preprocess: Preprocess,
        device: torch.device,
        directory: Path | None,
        batch_size: int = 32,
        worker_count: int = 0,
    ) -> None:
        self.preprocess, self.device, self.directory = preprocess, device, directory
        self.batch_size, self.worker_count = batch_size, worker_count
        self._frozen_cache: dict[str, FeatureByDigest] = {}  # by the extractor's key
        self._trained_cache: dict[str, FeatureByDigest] = {}

    @torch.no_grad()
    def get_features(self, images: ImageSource, extractor: FeatureExtractor) -> Tensor:
        """Return (N, d) on the CPU. Every process must call it, and each encodes one shard."""
        cache = self._frozen_cache if extractor.is_frozen else self._trained_cache
        if not extractor.is_frozen and extractor.key not in cache:
            cache.clear()
        cached = cache.setdefault(extractor.key, {})
        missing = {
            digest: index for index, digest in enumerate(images.digests) if digest not in cached
        }
        if missing:
            rank, world_size = get_dist_info()
            shard = dict(list(missing.items())[rank::world_size])
            for features in all_gather_object(self._load_or_encode_shard(images, extractor, shard)):
                cached.update(features)
        rows = [cached[digest][: extractor.width] for digest in images.digests]
        return torch.from_numpy(np.stack(rows))

    def _load_or_encode_shard(
        self, images: ImageSource, extractor: FeatureExtractor, index_by_digest: dict[bytes, int]
    ) -> FeatureByDigest:
        directory = None
        if self.directory and extractor.is_frozen:
            directory = self.directory / f'v{VERSION}-{extractor.key[:32]}'
        results = _read_features(directory, index_by_digest) if directory else {}
        indices = [index for digest, index in index_by_digest.items() if digest not in results]
        batches = list(batched(indices, self.batch_size))
        loader = DataLoader(
            PixelBatchDataset(images, self.preprocess),
            None,
            sampler=batches,
            num_workers=self.worker_count if len(batches) > 2 else 0,
            collate_fn=collate_identity,
        )
        unsaved: FeatureByDigest = {}
        for batch, pixels in zip(batches, track_progress(loader, 'Encoding images'), strict=True):
            features = extractor.encode(pixels.to(self.device)).cpu().numpy()
            unsaved.update(zip((images.digests[index] for index in batch), features, strict=True))
            if len(unsaved) >= MAX_FILE_ROWS or batch is batches[-1]:
                if directory:
                    _write_features(directory, unsaved)
                results.update(unsaved)
                unsaved = {}
        return results


def _read_features(directory: Path, digests: Collection[bytes]) -> FeatureByDigest:
    """Return the cached features of `digests`. A damaged cache file counts as a miss."""
    features: FeatureByDigest = {}
    for path in sorted(directory.glob('*.safetensors')):
        with suppress(SafetensorError, OSError), safe_open(path, 'np') as file:
            stored = [row.tobytes() for row in file.get_tensor('digests')]
            if hits := [row for row, digest in enumerate(stored) if digest in digests]:
                rows = file.get_tensor('features')[hits]
                features.update(zip((stored[row] for row in hits), rows, strict=True))
                path.touch()
    return features


def _write_features(directory: Path, features: FeatureByDigest) -> None:
    """Add a cache file, then evict the least recently used files over `MAX_CACHE_BYTES`."""
    digests = np.frombuffer(b''.join(features), np.uint8).reshape(-1, DIGEST_BYTES)
    content = save(dict(digests=digests, features=np.stack(list(features.values()))))
    with suppress(OSError):  # a full or read-only cache must not end the run
        with atomic_write(directory / f'{uuid.uuid4().hex}.safetensors') as temporary:
            temporary.write_bytes(content)
        total_bytes = 0
        files = directory.parent.glob('v*-*/*.safetensors')
        for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
            total_bytes += path.stat().st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink()
