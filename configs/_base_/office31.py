"""Office-31 (Saenko et al., 2010): `office31/<domain>/images/<class>/`."""

benchmark = dict(
    domains={
        name: dict(
            data=dict(type='ClassifiedImages', path=f'office31/{name}'), word=word, short=short
        )
        for name, word, short in [
            ('amazon', 'product', 'A'),
            ('dslr', 'DSLR', 'D'),
            ('webcam', 'webcam', 'W'),
        ]
    }
)
