from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from mmreclip.engine.sampler import Stage, StageBatches

STAGES = [Stage('first', 9, ('source',)), Stage('second', 9, ('source', 'target'))]


def build_batches(size, source=7, target=7, seed=0, **process):
    data = SimpleNamespace(sizes=dict(source=source, target=target), pinned=None)
    return StageBatches(data, STAGES, size, seed, **process)


@given(
    size=st.integers(1, 5),
    world=st.integers(1, 4),
    batch=st.integers(0, 50),
    stage=st.integers(0, 1),
)
def test_the_shards_of_all_ranks_equal_the_single_process_batch(size, world, batch, stage):
    shards = [
        build_batches(size, rank=rank, world_size=world).get_sample_specs(stage, batch)
        for rank in range(world)
    ]
    assert [spec for shard in shards for spec in shard] == build_batches(
        size * world
    ).get_sample_specs(stage, batch)


@given(source=st.integers(1, 12), target=st.integers(1, 12))
def test_each_image_of_a_domain_is_sampled_before_any_repeats(source, target):
    specs = build_batches(24, source, target).get_sample_specs(1, 0)
    for domain, size in (('source', source), ('target', target)):
        assert sorted([spec.image_index for spec in specs if spec.domain == domain][:size]) == list(
            range(size)
        )
    assert len({spec.seed for spec in specs}) == 24


def test_source_and_target_indices_are_shuffled_independently():
    pairs = [
        build_batches(2, 500, 500).get_sample_specs(1, batch_index) for batch_index in range(500)
    ]
    assert sum(source.image_index == target.image_index for source, target in pairs) < 10


def test_the_seed_changes_the_order():
    assert build_batches(7, seed=0).get_sample_specs(0, 0) != build_batches(
        7, seed=1
    ).get_sample_specs(0, 0)


@given(fraction=st.sampled_from([0, 0.05, 0.5]), pinned_count=st.integers(1, 5))
def test_pinned_images_get_their_fraction_and_others_keep_their_order(fraction, pinned_count):
    plain, batches = build_batches(400, target=1000), build_batches(400, target=1000)
    batches.data.pinned = SimpleNamespace(image_indices=range(1000, 1000 + pinned_count))
    batches.data.get_pinned_fraction = lambda: fraction
    specs, plain_specs = batches.get_sample_specs(1, 0), plain.get_sample_specs(1, 0)
    assert specs[::2] == plain_specs[::2]  # the source's
    counts = Counter(spec.image_index for spec in specs if spec.image_index >= 1000)
    assert counts.total() == 200 * fraction
    assert all(abs(count - 200 * fraction / pinned_count) < 1 for count in counts.values())
    others = [spec.image_index for spec in specs[1::2] if spec.image_index < 1000]
    assert others == [spec.image_index for spec in plain_specs[1::2]][: len(others)]
