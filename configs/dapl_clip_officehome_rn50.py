"""Office-Home with ResNet-50. Choose the pair with benchmark.source and benchmark.target."""

_base_ = 'dapl_clip_officehome.py'

model = dict(name='RN50')
benchmark = dict(
    # Lai et al., WACV 2024, Table 3.
    paper=dict(
        art=dict(clipart=58.1, product=85.0, real_world=84.5),
        clipart=dict(art=77.4, product=85.0, real_world=84.7),
        product=dict(art=76.5, clipart=58.8, real_world=85.7),
        real_world=dict(art=75.9, clipart=60.4, product=86.4),
    ),
    paper_model=dict(weights="OpenAI's ResNet-50", setting=dict(model=dict(name='RN50'))),
    paper_mean=76.5,
)
