"""The demo: synthetic scenes, clear to foggy. `tools/demo.py` makes its data and weights."""

_base_ = '_base_/dapl_glip.py'

data_root = 'work_dirs/demo/data'
model = dict(
    weights=f'{data_root}/tiny_glip.pth',
    classes=['car', 'person', 'bus'],
    source_domain='clear',
    target_domain='foggy',
    data_preprocessor=dict(
        type='DetDataPreprocessor', mean=[128] * 3, std=[64] * 3, pad_size_divisor=32
    ),
    backbone=dict(
        type='ResNet',
        depth=18,
        base_channels=12,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        norm_cfg=dict(type='GN', num_groups=4),
    ),
    neck=dict(type='FPN', in_channels=[24, 48], out_channels=48, num_outs=2),
    language_model=dict(name=f'{data_root}/bert'),
    bbox_head=dict(
        in_channels=48,
        feat_channels=48,
        num_dyhead_blocks=1,
        anchor_generator=dict(
            type='AnchorGenerator', ratios=[1.0], scales=[3], strides=[8, 16], center_offset=0.5
        ),
        bbox_coder=dict(type='DeltaXYWHBBoxCoderForGLIP', target_stds=[0.1, 0.1, 0.2, 0.2]),
    ),
)
load, pack = dict(type='LoadImageFromFile'), dict(type='PackDetInputs')
resize = dict(type='Resize', scale=(160, 96), keep_ratio=True)
test_pipeline = [load, resize, pack]
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(path='clear', pipeline=[load, resize, dict(type='RandomFlip', prob=0.5), pack]),
)
val_dataloader = dict(
    batch_size=20, num_workers=0, dataset=dict(path='foggy_val', pipeline=test_pipeline)
)
view = [dict(type='StrongColour', blur=0.8)]
dapl = dict(
    target=dict(type='UnlabelledImages', path='foggy'),
    source_steps=50,
    joint_steps=150,
    teacher='ema',
    labeller=dict(views=[(1.0, False)]),
    source_view=view,
    target_view=view,
)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
