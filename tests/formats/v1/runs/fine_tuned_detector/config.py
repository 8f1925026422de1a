# Written by mmreclip.
custom_imports = {'imports': ['mmreclip.detection']}
runner_type = 'DetectionRunner'
default_scope = 'mmdet'
model = {'type': 'AdaptedGLIP',
 'weights': 'glip.safetensors',
 'ptt': False,
 'vfr': False,
 'domain_prompts': True,
 'backbone': {'type': 'ResNet',
              'depth': 18,
              'base_channels': 12,
              'num_stages': 3,
              'strides': (1, 2, 2),
              'dilations': (1, 1, 1),
              'out_indices': (1, 2),
              'norm_cfg': {'type': 'GN', 'num_groups': 4}},
 'neck': {'type': 'FPN', 'in_channels': [24, 48], 'out_channels': 48, 'num_outs': 2},
 'bbox_head': {'in_channels': 48,
               'feat_channels': 48,
               'num_dyhead_blocks': 1,
               'anchor_generator': {'type': 'AnchorGenerator',
                                    'ratios': [1.0],
                                    'scales': [3],
                                    'strides': [8, 16],
                                    'center_offset': 0.5},
               'bbox_coder': {'type': 'DeltaXYWHBBoxCoderForGLIP',
                              'target_stds': [0.1, 0.1, 0.2, 0.2]}},
 'language_model': {'name': 'toy/bert'},
 'data_preprocessor': {'type': 'DetDataPreprocessor',
                       'mean': [128, 128, 128],
                       'std': [64, 64, 64],
                       'pad_size_divisor': 32},
 'classes': ['car', 'person', 'bus'],
 'wording': [],
 'source_domain': 'clear',
 'target_domain': 'foggy',
 'test_cfg': {'max_per_img': 2},
 'trainable': ['backbone.conv1', 'neck.lateral_convs', 'bbox_head.head.scales',
               'language_model.language_backbone.body.model.embeddings.LayerNorm']}
dapl = {'source_steps': 2,
 'joint_steps': 4,
 'teacher': 'offline',
 'target': {'type': 'UnlabelledImages',
            'path': 'data/foggy',
            'pipeline': [{'type': 'LoadImageFromFile'},
                         {'type': 'RandomChoiceResize',
                          'keep_ratio': True,
                          'resize_type': 'Resize',
                          'scales': [(128, 77), (144, 86), (160, 96)]},
                         {'type': 'RandomFlip', 'prob': 0.5}, {'type': 'PackDetInputs'}]},
 'labeller': {'threshold': 0.0}}
train_dataloader = {'dataset': {'type': 'LabelledImages',
             'pipeline': [{'type': 'LoadImageFromFile'},
                          {'type': 'RandomChoiceResize',
                           'keep_ratio': True,
                           'resize_type': 'Resize',
                           'scales': [(128, 77), (144, 86), (160, 96)]},
                          {'type': 'RandomFlip', 'prob': 0.5}, {'type': 'PackDetInputs'}],
             'path': 'data/clear',
             'split': 'train'},
 'batch_size': 2,
 'num_workers': 0}
val_dataloader = {'dataset': {'type': 'LabelledImages',
             'pipeline': [{'type': 'LoadImageFromFile'},
                          {'type': 'Resize', 'scale': (160, 96), 'keep_ratio': True},
                          {'type': 'PackDetInputs'}],
             'path': 'data/foggy_val',
             'split': 'val'},
 'batch_size': 1,
 'num_workers': 0,
 'sampler': {'type': 'DefaultSampler', 'shuffle': False}}
optim_wrapper = {'type': 'OptimWrapper',
 'optimizer': {'type': 'AdamW', 'weight_decay': 0.05, 'lr': 0.001},
 'clip_grad': {'max_norm': 1.0}}
auto_scale_lr = {'enable': False, 'base_batch_size': 2}
default_hooks = {'logger': {'type': 'LoggerHook', 'interval': 20, 'log_metric_by_epoch': False},
 'checkpoint': None,
 'sampler_seed': None,
 'param_scheduler': None}
env_cfg = {'mp_cfg': {'opencv_num_threads': 0}, 'dist_cfg': {'backend': 'nccl'}}
randomness = {'seed': 0}
work_dir = 'fine_tuned_detector'
test_pipeline = [{'type': 'LoadImageFromFile'}, {'type': 'Resize', 'scale': (160, 96), 'keep_ratio': True},
 {'type': 'PackDetInputs'}]
recipe = 'paper'
save_interval = 2
train_cfg = None
param_scheduler = None
precision = 'auto'
log_processor = {'by_epoch': False}
test_dataloader = {'dataset': {'type': 'LabelledImages',
             'pipeline': [{'type': 'LoadImageFromFile'},
                          {'type': 'Resize', 'scale': (160, 96), 'keep_ratio': True},
                          {'type': 'PackDetInputs'}],
             'path': 'data/foggy_val',
             'split': 'val'},
 'batch_size': 1,
 'num_workers': 0,
 'sampler': {'type': 'DefaultSampler', 'shuffle': False}}
visualizer = {'type': 'DetLocalVisualizer', 'vis_backends': [{'type': 'LocalVisBackend'}]}
val_cfg = {'type': 'ValLoop'}
val_evaluator = {'type': 'AP50Metric'}
test_cfg = {'type': 'TestLoop'}
test_evaluator = {'type': 'AP50Metric'}
