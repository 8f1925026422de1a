"""KITTI to Cityscapes, cars only."""

_base_ = '_base_/dapl_glip.py'

model = dict(classes=['car'], source_domain='suburban', target_domain='city')
# Cityscapes counts most vans as cars. For that use merge=dict(van='car') and ignore=[]; with
# ignore=[] alone they are background. DontCare regions are always ignored.
train_dataloader = dict(dataset=dict(path='annotations/kitti_train.json', ignore=['Van']))
val_dataloader = dict(dataset=dict(path='annotations/cityscapes_val.json'))
dapl = dict(target=dict(type='UnlabelledImages', path='cityscapes/leftImg8bit/train'))

# Lai et al., WACV 2024, Table 7. It gives no figure for GLIP before adaptation.
paper = dict(
    adapted=dict(
        score=66.2,
        per_class=dict(car=66.2),
        weights='a GLIP variant that the paper does not name',
        setting=dict(model=dict(architecture=None, ptt=True, vfr=True, trainable=None)),
    )
)
