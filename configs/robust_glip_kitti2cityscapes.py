"""The robust recipe, with the paper's data and schedule."""

_base_ = 'dapl_glip_kitti2cityscapes.py'

recipe = 'robust'
