"""VisDA-2017 with ResNet-101."""

_base_ = 'dapl_clip_visda.py'

model = dict(name='RN101')
benchmark = dict(
    paper=dict(synthetic=dict(real=89.2)),  # Lai et al., WACV 2024, Table 2
    paper_model=dict(weights="OpenAI's ResNet-101", setting=dict(model=dict(name='RN101'))),
    paper_mean=89.2,
)
