"""The detectors' domain shifts, as the flags of `mmreclip adapt detector`."""

from typing import Any, NamedTuple

from benchmarks.accuracy.samples import Samples


class Shift(NamedTuple):
    flags: dict[str, Any]
    oracle_flags: dict[str, Any] | None  # the target's labels as the source; None if it is scored
    scored_class: str | None = None  # None is the mean over the classes
    seed_count: int = 1
    oracle_shift: str | None = None  # a shift with the same target, whose oracle this one shares


def get_small_glip_flags(samples: Samples) -> dict[str, Any]:
    return dict(
        model=samples.directory / 'models/small_glip.py',
        weights=samples.generate_file('small_glip.pth', 'make_small_glip.py'),
    )


def prepare_shifts(samples: Samples) -> dict[str, Shift]:
    data, glip = samples.directory / 'data', get_small_glip_flags(samples)
    bdd, dawn, kitti = data / 'bdd', data / 'dawn_fog', data / 'kitti'
    for split in ('train', 'val'):
        samples.generate_file(f'dense/images/{split}', 'add_fog.py', bdd / 'images' / split)
    dense = samples.create_links('dense', {name: bdd / name for name in ('labels', 'data.yaml')})
    dawn_labels = dict(images=dawn / 'train', annotations=dawn / 'train_oracle_annotations')
    bdd_links = {f'{part}/val': bdd / part / 'train' for part in ('images', 'labels')}
    bdd_train = samples.create_links('bdd_train', {**bdd_links, 'data.yaml': bdd / 'data.yaml'})
    cars = dict(glip, classes=['car'])
    fog = dict(cars, source=bdd, source_domain='clear', target_domain='foggy')
    to_bdd = dict(cars, target=bdd / 'images/train', val=bdd)

    def describe_art(name: str, **flags: Any) -> Shift:
        target, labels = data / name / 'train', data / name / 'train_oracle_labels.json'
        flags |= dict(target=target, val=data / name / 'val')
        return Shift(flags, dict(source=labels, source_images=target / 'images'), seed_count=3)

    return dict(
        clipart=describe_art('clipart', model='facebook/detr-resnet-50', size=(640, 384)),
        people_art=describe_art('people_art', **glip, classes=['person'], size=(384, 384)),
        simulation=Shift(
            dict(to_bdd, source=data / 'carla'), dict(source=bdd), oracle_shift='camera'
        ),
        camera=Shift(dict(to_bdd, source=kitti), dict(source=bdd)),
        real_fog=Shift(
            dict(fog, target=dawn / 'train', val=dawn / 'val', classes=['car', 'person', 'truck']),
            dict(source=samples.create_links('dawn_oracle', dawn_labels)),
            scored_class='car',
        ),
        dense_fog=Shift(dict(fog, target=dense / 'images/train', val=dense), dict(source=dense)),
        to_kitti=Shift(
            dict(cars, source=bdd, target=kitti / 'training/image_2', val=kitti / 'training'), None
        ),
        from_fog=Shift(dict(to_bdd, source=dawn / 'val', val=bdd_train), None),
    )
