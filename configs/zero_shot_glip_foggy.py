"""The model zoo weights, without adaptation."""

_base_ = 'dapl_glip_foggy.py'

train_dataloader = dict(dataset=None)
dapl = dict(target=None)
