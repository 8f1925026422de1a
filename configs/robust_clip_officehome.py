"""The robust recipe. With benchmark.source=None it adapts from the class names alone."""

_base_ = 'dapl_clip_officehome.py'

recipe = 'robust'
