"""DomainNet (Peng et al., 2019): `domainnet/<domain>/` with `<domain>_{train,test}.txt`."""

_base_ = '_base_/dapl_clip.py'

benchmark = dict(
    domains={
        name: dict(
            train=dict(type='ClassifiedImages', path=f'domainnet/{name}_train.txt'),
            data=dict(type='ClassifiedImages', path=f'domainnet/{name}_test.txt'),
            word=word,
            short=short,
        )
        for name, word, short in [
            ('clipart', 'clipart', 'clp'),
            ('infograph', 'infographic', 'inf'),
            ('painting', 'painting', 'pnt'),
            ('quickdraw', 'doodle', 'qdr'),
            ('real', 'real-world', 'rel'),
            ('sketch', 'sketch', 'skt'),
        ]
    },
    source='real',
    target='sketch',
    # Lai et al., WACV 2024, Table 5, whose columns are the sources.
    paper=dict(
        clipart=dict(infograph=54.8, painting=69.9, quickdraw=35.3, real=85.1, sketch=67.4),
        infograph=dict(clipart=70.2, painting=68.5, quickdraw=16.6, real=82.2, sketch=65.9),
        painting=dict(clipart=72.4, infograph=54.6, quickdraw=29.5, real=83.0, sketch=66.4),
        quickdraw=dict(clipart=73.1, infograph=50.8, painting=64.3, real=81.2, sketch=62.3),
        real=dict(clipart=75.5, infograph=56.1, painting=74.6, quickdraw=30.2, sketch=65.6),
        sketch=dict(clipart=74.9, infograph=56.2, painting=70.2, quickdraw=32.3, real=80.3),
    ),
    paper_model=dict(weights="OpenAI's ViT-B", setting=dict(model=dict(name='ViT-B-16'))),
    paper_mean=62.3,
)
