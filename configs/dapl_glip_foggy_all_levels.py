"""Cityscapes to Foggy Cityscapes at all three fog levels: `tools/prepare_data.py --fog all`."""

_base_ = 'dapl_glip_foggy.py'

val_dataloader = dict(dataset=dict(path='annotations/foggy_all_val.json'))
dapl = dict(target=dict(pattern='*_foggy_beta_*.png'))
