"""Office-31 without source labels. The paper does not use this set. Choose benchmark.target."""

_base_ = ['_base_/reclip_clip.py', '_base_/office31.py']

benchmark = dict(target='webcam')
reclip = dict(neighbours=10)  # the supplement's choice for small sets
