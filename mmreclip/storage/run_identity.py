"""Comparing a checkpoint's run identity (data, schedule and settings) with the current one."""

from typing import Any

# Increase this when the identity gains keys, and add the previous keys to `_was_recorded`.
VERSION = 2
_VERSION_1_SECTIONS = ('dapl', 'reclip', 'optim_wrapper.optimizer')


def find_changed_key(state: dict[str, Any], identity: dict[str, Any]) -> str | None:
    """Return the first key whose value differs between a checkpoint's `state` and `identity`.

    A key that the checkpoint lacks means "not set" if its release would have recorded that key.
    Otherwise its value is unknown, and it is not compared.
    """
    stored, version = state['run'], state.get('identity_version', 1)
    for key in {**identity, **stored}:
        is_known = key in stored or _was_recorded(key, identity[key], version)
        if is_known and stored.get(key) != identity.get(key):
            return key
    return None


def _was_recorded(key: str, value: object, version: int) -> bool:
    if version >= VERSION or key == 'target_labels':  # earlier releases had none
        return True
    section = key.rpartition('.')[0]
    return section in _VERSION_1_SECTIONS or (
        section == 'model' and isinstance(value, bool | int | float)
    )
