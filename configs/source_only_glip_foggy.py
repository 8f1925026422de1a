"""The source-only baseline: DaPL's steps, views and averaging, without a target image."""

_base_ = 'dapl_glip_foggy.py'

dapl = dict(target=None)
