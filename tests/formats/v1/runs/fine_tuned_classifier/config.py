# Written by mmreclip.
custom_imports = {'imports': ['mmreclip.classification']}
runner_type = 'ClassificationRunner'
model = {'type': 'AdaptedCLIP',
 'name': 'tiny-vit',
 'ptt': False,
 'vfr': False,
 'domain_prompts': True,
 'weights': 'clip.safetensors',
 'classes': ['blue_thing', 'GreenThing', 'red', 'yellow'],
 'wording': [],
 'source_domain': None,
 'target_domain': None,
 'trainable': ['towers.clip.visual.proj', 'towers.clip.ln_final']}
dapl = {'source_steps': 2,
 'joint_steps': 4,
 'teacher': 'offline',
 'target': {'type': 'BareImages', 'path': 'data/shifted', 'split': 'train'}}
train_dataloader = {'dataset': {'type': 'ClassifiedImages', 'path': 'data/clean', 'split': 'train'},
 'batch_size': 6,
 'num_workers': 0}
val_dataloader = {'dataset': {'type': 'ClassifiedImages', 'path': 'data/shifted', 'split': 'val'},
 'batch_size': 32,
 'num_workers': 0}
optim_wrapper = {'type': 'OptimWrapper', 'optimizer': {'type': 'AdamW', 'lr': 0.001, 'weight_decay': 0.01}}
auto_scale_lr = {'enable': False, 'base_batch_size': 64}
save_interval = 2
default_hooks = {'logger': {'type': 'LoggerHook', 'interval': 20, 'log_metric_by_epoch': False},
 'checkpoint': None,
 'sampler_seed': None,
 'param_scheduler': None}
randomness = {'seed': 0}
work_dir = 'fine_tuned_classifier'
recipe = 'paper'
feature_cache = False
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
