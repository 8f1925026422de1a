"""The upper bound: the same adapters, trained on the target's true labels."""

_base_ = 'source_only_glip_kitti2cityscapes.py'

train_dataloader = dict(dataset=dict(path='annotations/cityscapes_train.json'))
dapl = dict(report_as='oracle')
