"""The paper's Table 9: PTT and VFR on 16 images a class, from `imagenet/{train,val}/<wnid>/`."""

_base_ = '_base_/dapl_clip.py'

# The paper names no backbone for this table. It uses RN50, RN101 and ViT-B elsewhere.
model = dict(name='RN101')
dapl = dict(source_steps=2500, joint_steps=0)
train_dataloader = dict(dataset=dict(type='ClassifiedImages', path='imagenet/train', shots=16))
val_dataloader = dict(dataset=dict(type='ClassifiedImages', path='imagenet/val'))
__weights = "OpenAI's CLIP, with a backbone that the paper does not name"
paper = dict(
    zero_shot=dict(score=62.53, weights=__weights, setting=dict(model=dict(name='RN101'))),
    source_only=dict(
        score=69.15,
        weights=__weights,
        setting=dict(
            model=dict(name='RN101', ptt=True, vfr=True, trainable=None),
            train_dataloader=dict(dataset=dict(shots=16)),
        ),
    ),
)
