"""Office-31. Choose the pair with benchmark.source and benchmark.target."""

_base_ = ['_base_/dapl_clip.py', '_base_/office31.py']

benchmark = dict(
    source='amazon',
    target='webcam',
    # Lai et al., WACV 2024, Table 4.
    paper=dict(
        amazon=dict(dslr=98.7, webcam=98.1),
        dslr=dict(amazon=84.4, webcam=99.4),
        webcam=dict(amazon=85.5, dslr=100.0),
    ),
    paper_model=dict(weights="OpenAI's ViT-B", setting=dict(model=dict(name='ViT-B-16'))),
    paper_mean=94.4,
)
