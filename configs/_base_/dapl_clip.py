"""DaPL on OpenAI's CLIP ViT-B/16. A derived config adds the data."""

custom_imports = dict(imports=['mmreclip.classification'])
runner_type = 'ClassificationRunner'

data_root = 'data'
model = dict(type='AdaptedCLIP', name='ViT-B-16', ptt=True, vfr=True, domain_prompts=True)
dapl = dict(source_steps='auto', joint_steps='auto', teacher='offline')

train_dataloader = dict(batch_size=64, num_workers=2)
val_dataloader = dict(batch_size=32, num_workers=2)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.01))
auto_scale_lr = dict(enable=False, base_batch_size=64)
save_interval = 1000
default_hooks = dict(logger=dict(type='LoggerHook', interval=20))
randomness = dict(seed=0)
