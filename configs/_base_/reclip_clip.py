"""ReCLIP on OpenAI's CLIP ViT-L/14. A derived config adds the data."""

custom_imports = dict(imports=['mmreclip.classification'])
runner_type = 'ClassificationRunner'

data_root = 'data'
model = dict(type='ReCLIP', name='ViT-L-14', visual='norms', text='norms')
reclip = dict(epochs='code', neighbours=20)

train_dataloader = dict(num_workers=2)  # the batch is 64, or 32 with over 200 classes
val_dataloader = dict(batch_size=32, num_workers=2)
optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='SGD', lr=1e-3, momentum=0.9, weight_decay=1e-4)
)
auto_scale_lr = dict(enable=False, base_batch_size=64)
default_hooks = dict(logger=dict(type='LoggerHook', interval=5))
randomness = dict(seed=0)
