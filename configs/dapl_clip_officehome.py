"""Office-Home. Choose the pair with benchmark.source and benchmark.target."""

_base_ = ['_base_/dapl_clip.py', '_base_/officehome.py']

benchmark = dict(
    source='art',
    target='clipart',
    # Lai et al., WACV 2024, Table 3.
    paper=dict(
        art=dict(clipart=78.2, product=90.4, real_world=91.0),
        clipart=dict(art=87.5, product=91.9, real_world=92.3),
        product=dict(art=86.7, clipart=79.7, real_world=90.9),
        real_world=dict(art=86.4, clipart=79.4, product=93.5),
    ),
    paper_model=dict(weights="OpenAI's ViT-B", setting=dict(model=dict(name='ViT-B-16'))),
    paper_mean=87.3,
)
