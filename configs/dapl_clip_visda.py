"""VisDA-2017 (Peng et al., 2017): `visda2017/{train,validation}/<class>/`."""

_base_ = '_base_/dapl_clip.py'

val_evaluator = dict(average='classes')
benchmark = dict(
    domains=dict(
        synthetic=dict(data=dict(type='ClassifiedImages', path='visda2017/train'), word='rendered'),
        real=dict(
            data=dict(type='ClassifiedImages', path='visda2017/validation'), word='real-world'
        ),
    ),
    source='synthetic',
    target='real',
    pairs=[('synthetic', 'real')],
    paper=dict(synthetic=dict(real=91.7)),  # Lai et al., WACV 2024, Table 2
    paper_model=dict(weights="OpenAI's ViT-B", setting=dict(model=dict(name='ViT-B-16'))),
    paper_mean=91.7,
)
