"""Office-Home (Venkateswara et al., 2017): `officehome/<Domain>/<Class>/`."""

benchmark = dict(
    domains={
        name: dict(
            data=dict(type='ClassifiedImages', path=f'officehome/{name}'), word=word, short=short
        )
        for name, word, short in [
            ('art', 'painting', 'Ar'),
            ('clipart', 'clipart', 'Cl'),
            ('product', 'product', 'Pr'),
            ('real_world', 'real-world', 'Rw'),
        ]
    }
)
