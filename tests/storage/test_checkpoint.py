import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from mmreclip import InputError
from mmreclip.storage.checkpoint import is_checkpoint, read_checkpoint, write_checkpoint

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=10,
)


@given(tree=TREES)
def test_any_tree_round_trips(tmp_path_factory, tree):
    path = tmp_path_factory.mktemp('tree') / 'a.safetensors'
    tensor = torch.arange(6.0).view(2, 3).T
    write_checkpoint(path, {'tree': tree, 'shared': [tensor, tensor]})
    state = read_checkpoint(path)
    assert state['tree'] == tree
    assert all(torch.equal(each, tensor) for each in state['shared'])


def test_a_newer_format_is_refused(tmp_path):
    save_file({}, tmp_path / 'a.safetensors', {'mmreclip': json.dumps({'version': 99})})
    with pytest.raises(InputError, match='newer mmreclip'):
        read_checkpoint(tmp_path / 'a.safetensors')


def test_base_weights_are_not_recognized_as_a_checkpoint(tmp_path):
    save_file({'a': torch.ones(1)}, tmp_path / 'base.safetensors')
    assert not is_checkpoint(tmp_path / 'base.safetensors')
    with pytest.raises(InputError, match=r'model\.weights'):
        read_checkpoint(tmp_path / 'base.safetensors')
