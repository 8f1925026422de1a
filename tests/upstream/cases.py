"""The models and inputs of the parity tests against upstream mmdet."""

import os
from pathlib import Path

import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData

SHARED = Path(__file__).resolve().parents[3] / 'shared'
REFERENCE_DIRECTORY = Path(
    os.environ.get('MMRECLIP_REFERENCE', Path(__file__).parents[2] / '.cache/reference')
)
CONFIGS = {
    'glip-t-a': 'glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco.py',
    'glip-t': 'glip_atss_swin-t_fpn_dyhead_16xb2_ms-2x_funtune_coco.py',
    'glip-l': 'glip_atss_swin-l_fpn_dyhead_16xb2_ms-2x_funtune_coco.py',
    'small': None,
}
# Prompts of two lengths, with names of several tokens.
TEXTS = [('person', 'traffic light', 'car', 'snowplough'), ('bus', 'car')]
BOXES = [
    [[10.3, 20.6, 90.2, 130.9], [100.7, 5.2, 200.4, 80.1], [60.1, 90.8, 88.6, 140.3]],
    [[3.4, 7.9, 190.6, 149.2], [120.2, 60.7, 170.9, 99.6]],
]
LABELS = [[1, 3, 0], [1, 0]]
SHAPE = (157, 211)


def load_config(name):
    if name == 'small':
        return Config.fromfile(SHARED / 'models/small_glip.py')
    return Config.fromstring(f"_base_ = 'mmdet::glip/{CONFIGS[name]}'", '.py')


def build_samples():
    return [
        DetDataSample(
            metainfo=dict(text=text, custom_entities=True, img_shape=SHAPE, pad_shape=SHAPE),
            gt_instances=InstanceData(bboxes=torch.tensor(boxes), labels=torch.tensor(labels)),
        )
        for text, boxes, labels in zip(TEXTS, BOXES, LABELS, strict=True)
    ]


def predict_file(model, cfg):
    """Run the config's whole test pipeline on the recorded PNG."""
    from mmcv.transforms import Compose

    from_file = dict(img_path=str(REFERENCE_DIRECTORY / 'image.png'), img_id=0, instances=[])
    item = Compose(cfg.test_dataloader.dataset.pipeline)(
        dict(from_file, text=TEXTS[0], custom_entities=True)
    )
    with torch.no_grad():
        (sample,) = model.test_step({key: [value] for key, value in item.items()})
    return sample.pred_instances
