# Written by mmreclip.
custom_imports = {'imports': ['mmreclip.classification']}
runner_type = 'ClassificationRunner'
model = {'type': 'ReCLIP',
 'name': 'tiny-vit',
 'visual': 'norms',
 'text': 'norms',
 'weights': 'clip.safetensors',
 'classes': ['blue_thing', 'GreenThing', 'red', 'yellow'],
 'wording': []}
reclip = {'epochs': 1,
 'neighbours': 20,
 'target': {'type': 'BareImages', 'path': 'data/shifted', 'split': 'train'}}
train_dataloader = {'dataset': None, 'batch_size': 6, 'num_workers': 0}
val_dataloader = {'dataset': {'type': 'ClassifiedImages', 'path': 'data/shifted', 'split': 'val'},
 'batch_size': 32,
 'num_workers': 0}
optim_wrapper = {'type': 'OptimWrapper',
 'optimizer': {'type': 'SGD', 'lr': 0.001, 'momentum': 0.9, 'weight_decay': 0.0001}}
auto_scale_lr = {'enable': False, 'base_batch_size': 64}
default_hooks = {'logger': {'type': 'LoggerHook', 'interval': 5, 'log_metric_by_epoch': False},
 'checkpoint': None,
 'sampler_seed': None,
 'param_scheduler': None}
randomness = {'seed': 0}
work_dir = 'reclip'
recipe = 'paper'
feature_cache = False
save_interval = 2
train_cfg = None
param_scheduler = None
precision = 'auto'
log_processor = {'by_epoch': False}
test_dataloader = {'dataset': {'type': 'ClassifiedImages',
             'path': 'data/shifted',
             'split': 'val',
             'pipeline': [{'type': 'LoadImageFromFile'}, {'type': 'PackInputs'}]},
 'batch_size': 32,
 'num_workers': 0}
default_scope = 'mmengine'
