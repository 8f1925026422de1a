"""The upper bound: the same adapters, trained on the target's true labels."""

_base_ = 'source_only_glip_foggy.py'

train_dataloader = dict(dataset=dict(path='annotations/foggy_0.02_train.json'))
dapl = dict(report_as='oracle')
