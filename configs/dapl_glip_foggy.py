"""Cityscapes to Foggy Cityscapes at fog level 0.02."""

_base_ = '_base_/dapl_glip.py'

classes = ['person', 'rider', 'car', 'truck', 'bus', 'train', 'motorcycle', 'bicycle']
model = dict(classes=classes, source_domain='clear', target_domain='foggy')
train_dataloader = dict(dataset=dict(path='annotations/cityscapes_train.json'))
val_dataloader = dict(dataset=dict(path='annotations/foggy_0.02_val.json'))
dapl = dict(
    target=dict(
        type='UnlabelledImages', path='cityscapes/leftImg8bit_foggy/train', pattern='*_0.02.png'
    )
)

# Lai et al., WACV 2024, Table 6. Each row is shown only beside a run with its model settings.
paper = {
    stage: dict(
        score=score,
        per_class=dict(zip(classes, per_class, strict=True)),
        weights='a GLIP variant that the paper does not name',
        setting=dict(model=dict(architecture=None, **setting)),
    )
    for stage, score, per_class, setting in [
        ('zero_shot', 29.1, [36.0, 11.2, 55.1, 20.6, 39.2, 1.5, 28.8, 40.3], {}),
        (
            'source_only',
            48.8,
            [52.5, 53.1, 63.3, 37.8, 53.6, 43.1, 38.0, 49.3],
            dict(trainable='all'),
        ),
        (
            'adapted',
            53.1,
            [54.1, 56.7, 66.5, 42.1, 57.5, 50.2, 44.3, 53.3],
            dict(ptt=True, vfr=True, trainable=None),
        ),
    ]
}
