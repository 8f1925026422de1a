"""The source-only baseline: DaPL's steps, views and averaging, without a target image."""

_base_ = 'dapl_glip_kitti2cityscapes.py'

dapl = dict(target=None)
