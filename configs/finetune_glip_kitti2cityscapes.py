"""Full fine-tuning: stage 1 is the paper's "GLIP SO", and stage 3 adds DaPL to it."""

_base_ = 'dapl_glip_kitti2cityscapes.py'

model = dict(trainable='all', ptt=False, vfr=False, bbox_head=dict(use_checkpoint=True))
optim_wrapper = dict(optimizer=dict(lr=1e-5))
