"""mmdet's own configs, reduced to the size of the demo's scenes. They use nothing of mmreclip."""

from pathlib import Path
from typing import Any

from mmengine import Config

from mmreclip.demo.scenes import CLASSES, HEIGHT, WIDTH

NORM = dict(type='BN', requires_grad=True)
RESNET = dict(
    depth=18, base_channels=12, frozen_stages=-1, norm_cfg=NORM, norm_eval=False, init_cfg=None
)


def _shrink_dino(dim: int) -> dict[str, Any]:
    attention, ffn = (
        dict(embed_dims=dim, num_heads=4),
        dict(embed_dims=dim, feedforward_channels=32),
    )
    deformable = dict(attention, num_levels=2)
    return {
        'num_queries': 20,
        'backbone': dict(RESNET, _delete_=True, type='ResNet', out_indices=(2, 3)),
        'neck': dict(in_channels=[48, 96], out_channels=dim, num_outs=2),
        'num_feature_levels': 2,
        'encoder': dict(num_layers=1, layer_cfg=dict(self_attn_cfg=deformable, ffn_cfg=ffn)),
        'decoder': dict(
            num_layers=1,
            layer_cfg=dict(self_attn_cfg=attention, cross_attn_cfg=deformable, ffn_cfg=ffn),
        ),
        'positional_encoding.num_feats': dim // 2,
        'bbox_head': dict(num_classes=len(CLASSES), embed_dims=dim),
        'dn_cfg.group_cfg.num_dn_queries': 10,
        'test_cfg.max_per_img': 20,
    }


# Each family's config in mmdet, and the changes to its `model` section.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    'faster-rcnn': (
        'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
        {
            'backbone': dict(
                RESNET, num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(1, 2)
            ),
            'neck': dict(in_channels=[24, 48], out_channels=48, num_outs=2),
            'rpn_head': dict(in_channels=48, feat_channels=48),
            'rpn_head.anchor_generator': dict(scales=[2.5], strides=[8, 16]),
            'roi_head.bbox_roi_extractor': dict(
                out_channels=48, featmap_strides=[8], roi_layer=dict(output_size=4)
            ),
            'roi_head.bbox_head': dict(
                in_channels=48, fc_out_channels=128, roi_feat_size=4, num_classes=len(CLASSES)
            ),
            'train_cfg.rpn.sampler.num': 64,
            'train_cfg.rpn_proposal': dict(nms_pre=100, max_per_img=40),
            'train_cfg.rcnn.sampler.num': 24,
            'test_cfg.rpn': dict(nms_pre=100, max_per_img=30),
        },
    ),
    'rtmdet': (
        'rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
        {
            'backbone': dict(widen_factor=0.125, init_cfg=None),
            'neck': dict(in_channels=[32, 64, 128], out_channels=48),
            'bbox_head': dict(
                in_channels=48, feat_channels=48, stacked_convs=1, num_classes=len(CLASSES)
            ),
            'test_cfg': dict(nms_pre=100, max_per_img=30),
        },
    ),
    'dino': ('dino/dino-4scale_r50_8xb2-12e_coco.py', _shrink_dino(64)),
    'grounding-dino': (
        'grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py',
        {
            **_shrink_dino(256),  # mmdet's text position encoding has this fixed width
            'encoder.num_cp': 0,
            'encoder.text_layer_cfg.ffn_cfg.feedforward_channels': 32,
            'encoder.fusion_layer_cfg.embed_dim': 32,
        },
    ),
}


def build_mmdet_config(family: str, data_root: Path, epoch_count: int = 1) -> Config:
    """Return a config that mmdet's runner trains on `data_root`/pretraining.

    Args:
        family: a key of `FAMILIES`.
        data_root: the directory of `mmreclip.demo.experiment.write_toy_data`.
    """
    name, changes = FAMILIES[family]
    upstream = Config.fromstring(f"_base_ = 'mmdet::{name}'", '.py')
    for key, value in changes.items():
        upstream.merge_from_dict({f'model.{key}': value})
    if 'language_model' in upstream.model:
        upstream.model.language_model.name = str(data_root / 'bert')

    load, annotate = dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)
    steps = [dict(type='Resize', scale=(WIDTH, HEIGHT), keep_ratio=True)]
    if family == 'rtmdet':
        steps.append(dict(type='Pad', size=(WIDTH, HEIGHT), pad_val=dict(img=(114, 114, 114))))
    flip, pack = dict(type='RandomFlip', prob=0.5), dict(type='PackDetInputs')

    def build_dataset(directory: str, pipeline: list[dict]) -> dict[str, Any]:
        return dict(
            type='CocoDataset',
            metainfo=dict(classes=CLASSES),
            data_root=str(data_root / directory),
            ann_file='labels.json',
            data_prefix=dict(img=''),
            pipeline=pipeline,
        )

    return Config(
        dict(
            default_scope='mmdet',
            model=upstream.model.to_dict(),
            train_dataloader=dict(
                batch_size=8,
                sampler=dict(type='DefaultSampler', shuffle=True),
                dataset=build_dataset('pretraining', [load, annotate, *steps, flip, pack]),
            ),
            test_dataloader=dict(
                batch_size=1, dataset=build_dataset('foggy_val', [load, *steps, annotate, pack])
            ),
            test_cfg=dict(type='TestLoop'),
            test_evaluator=dict(type='CocoMetric'),
            train_cfg=dict(type='EpochBasedTrainLoop', max_epochs=epoch_count),
            optim_wrapper=dict(optimizer=dict(type='AdamW', lr=3e-3), clip_grad=dict(max_norm=5)),
            param_scheduler=[
                dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=20),
                dict(type='CosineAnnealingLR', convert_to_iter_based=True),
            ],
            default_hooks=dict(checkpoint=dict(type='CheckpointHook', interval=epoch_count)),
            randomness=dict(seed=0),
            log_level='ERROR',
        )
    )
