"""DaPL on the released GLIP-T. A derived config adds the classes and the data."""

custom_imports = dict(imports=['mmreclip.detection'])
runner_type = 'DetectionRunner'
default_scope = 'mmdet'

data_root = 'data'
model = dict(type='AdaptedGLIP', weights='glip-t', ptt=True, vfr=True, domain_prompts=True)
dapl = dict(source_steps=3000, joint_steps=3000, teacher='offline')

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='GTBoxSubOne_GLIP'),
    dict(
        type='RandomChoiceResize',
        scales=[(1066, 640), (1200, 720), (1333, 800)],
        keep_ratio=True,
        resize_type='FixScaleResize',
        backend='pillow',
    ),
    dict(type='RandomFlip_GLIP', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile', imdecode_backend='pillow'),
    dict(type='FixScaleResize', scale=(1333, 800), keep_ratio=True, backend='pillow'),
    dict(type='PackDetInputs'),
]
train_dataloader = dict(
    batch_size=2, num_workers=2, dataset=dict(type='LabelledImages', pipeline=train_pipeline)
)
# GLIP's output depends on padding, so only a batch of 1 scores images independently.
val_dataloader = dict(
    batch_size=1, num_workers=2, dataset=dict(type='LabelledImages', pipeline=test_pipeline)
)

optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', weight_decay=0.05),  # lr: 1e-3, or 4e-4 with recipe='robust'
    clip_grad=dict(max_norm=1.0),
)
auto_scale_lr = dict(enable=False, base_batch_size=2)
default_hooks = dict(logger=dict(type='LoggerHook', interval=20))
env_cfg = dict(mp_cfg=dict(opencv_num_threads=0), dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0)
