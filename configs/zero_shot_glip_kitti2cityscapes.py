"""The model zoo weights, without adaptation."""

_base_ = 'dapl_glip_kitti2cityscapes.py'

train_dataloader = dict(dataset=None)
dapl = dict(target=None)
