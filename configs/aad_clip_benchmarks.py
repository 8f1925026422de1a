"""AaD on ReCLIP's benchmarks, with the optimizer of ReCLIP's supplement, Appendix IV."""

_base_ = 'reclip_clip_benchmarks.py'

reclip = dict(loss='aad')
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=1e-3))
