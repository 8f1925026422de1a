"""Our recipe on the data and schedule of the paper's."""

_base_ = 'dapl_glip_foggy.py'

recipe = 'robust'
