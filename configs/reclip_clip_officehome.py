"""Office-Home without source labels. Choose benchmark.target.

The learning rates, batch size, neighbor count and length are those of the supplement's Appendix
IV. The loss scale and the logits follow the authors' code, as in every ReCLIP config.
"""

_base_ = ['_base_/reclip_clip.py', '_base_/officehome.py']

benchmark = dict(target='clipart')
reclip = dict(neighbours=10, epochs='supplement')
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={'visual.': dict(lr_mult=10)}))
