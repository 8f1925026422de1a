"""The inputs of the GLIP rows, shared by both interpreters. Does not import mmreclip."""

import logging
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import BaseModel
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from benchmarks.speed.inputs import DEVICE, write_images
from benchmarks.speed.timing import RecordIteration, repeat_forever

CLASSES = ('person', 'rider', 'car', 'truck', 'bus', 'train', 'motorcycle', 'bicycle')


class Workload(NamedTuple):
    """Holds only built-in types, whose pickles every Python version reads."""

    directory: str  # holds the random weights
    model: dict[str, Any]  # upstream's model config
    shape: tuple[int, int]  # image height and width
    batch_size: int  # in a training step, of each domain

    @property
    def weights_path(self) -> str:
        return str(Path(self.directory, 'glip.pth'))

    def get_boxes(self) -> list[tuple[float, float, float, float]]:
        """Return one xyxy box per class, in pixels."""
        y, x = self.shape[0] / 512, self.shape[1] / 1024
        return [
            ((40 + 90 * k) * x, 200 * y, (100 + 95 * k) * x, (260 + 20 * k) * y)
            for k in range(len(CLASSES))
        ]

    def build_images(self) -> torch.Tensor:
        return torch.randn(self.batch_size, 3, *self.shape, device=DEVICE)

    def build_samples(self) -> list[Any]:
        from mmdet.structures import DetDataSample  # importable once mmcv's operations exist

        meta: dict[str, Any] = dict.fromkeys(('img_shape', 'ori_shape', 'pad_shape'), self.shape)
        meta.update(scale_factor=(1.0, 1.0), homography_matrix=np.eye(3, dtype=np.float32))
        meta.update(text=CLASSES, custom_entities=True)
        instances = InstanceData(
            bboxes=torch.tensor(self.get_boxes()), labels=torch.arange(len(CLASSES))
        )
        return [
            DetDataSample(metainfo=meta, gt_instances=instances).to(DEVICE)
            for _ in range(self.batch_size)
        ]


def build_model(config: dict[str, Any]) -> BaseModel:
    init_default_scope('mmdet')
    logging.disable(logging.WARNING)
    return MODELS.build(ConfigDict(config))


def enable_amp() -> torch.autocast:
    """Return fp16 autocast on a GPU, as `--amp` uses it, and no autocast on a CPU."""
    return torch.autocast(DEVICE, enabled=DEVICE == 'cuda')


@torch.no_grad()
def repeat_prediction(
    model: BaseModel, workload: Workload, record_iteration: RecordIteration
) -> None:
    """Predict tensors on a GPU. On a CPU, include reading and preprocessing the JPEG files."""
    model, images, samples = model.eval(), workload.build_images(), workload.build_samples()
    if DEVICE == 'cuda':
        return repeat_forever(lambda: model(images, samples, mode='predict'), record_iteration)
    size, directory = workload.shape[::-1], Path(tempfile.mkdtemp(dir=workload.directory))
    paths = write_images(directory / 'images', workload.batch_size, size)
    meta_keys = ('ori_shape', 'img_shape', 'scale_factor', 'text', 'custom_entities')
    pipeline = Compose(
        [
            dict(type='LoadImageFromFile', imdecode_backend='pillow'),
            dict(type='FixScaleResize', scale=size, keep_ratio=True, backend='pillow'),
            dict(type='PackDetInputs', meta_keys=meta_keys),
        ]
    )

    def predict_files() -> None:
        rows = [dict(img_path=str(path), text=CLASSES, custom_entities=True) for path in paths]
        model.test_step(pseudo_collate(list(map(pipeline, rows))))

    repeat_forever(predict_files, record_iteration)
