"""A pretrained model's files, in a directory or in a repository on the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from mmreclip.errors import InputError
from mmreclip.storage.hub import load_from_hub
from mmreclip.utils.files import resolve_local_path

HUB_SCHEME, DIRECTORY_SCHEME, TRANSFORMERS_SCHEME = 'hf-hub:', 'local-dir:', 'transformers:'
SCHEMES = (HUB_SCHEME, DIRECTORY_SCHEME, TRANSFORMERS_SCHEME)


def remove_scheme(name: str) -> str:
    """Return model `name` without any of `SCHEMES`."""
    return name.partition(':')[2] if name.startswith(SCHEMES) else name


def resolve_model_name(name: str) -> str:
    """Return model `name` with an absolute path if it names a local file or directory."""
    scheme = TRANSFORMERS_SCHEME if name.startswith(TRANSFORMERS_SCHEME) else ''
    return scheme + resolve_local_path(name.removeprefix(scheme))


def is_model_location(weights: str) -> bool:
    """Return whether `weights` names a whole model, and not a weights file."""
    return weights.startswith(SCHEMES) or Path(weights).expanduser().is_dir()


def has_file(location: str, file_name: str, revision: str | None = None) -> bool:
    """Return whether a directory or hub id has a readable file. The hub's cache is asked first."""
    if Path(location).is_dir():
        return Path(location, file_name).is_file()
    try:
        # The cache also records that a file does not exist, as a value other than a path or None.
        path = try_to_load_from_cache(location, file_name, revision=revision)
        return isinstance(path or hf_hub_download(location, file_name, revision=revision), str)
    except Exception:  # loading the model then reports the cause
        return False


def fetch_snapshot(repository: str, file_name: str, revision: str | None) -> Path:
    """Return the cache directory of a commit, which is named by its hash and holds `file_name`.

    Args:
        revision: a branch, tag or commit. None is the main branch. The cache is asked first.
    """
    download = partial(hf_hub_download, filename=file_name, revision=revision)
    return Path(load_from_hub(download, repository)).parent


@contextmanager
def translate_loading_errors(name: str, is_download: bool) -> Iterator[None]:
    """Raise an InputError for whatever open_clip, timm or transformers raise on a model's files."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if 'trust_remote_code' in str(error):
            raise build_custom_code_error(name) from error
        if is_download:
            hint = "Check the name and the connection, or give a directory as 'local-dir:PATH'."
        else:
            hint = 'Check that its config, tokenizer and weights files are present and undamaged.'
        raise InputError(f'Could not load {name}: {str(error)[:400]} {hint}') from error


def build_custom_code_error(name: str) -> InputError:
    return InputError(
        f'{name} needs custom code from its repository, which mmreclip never runs. '
        'Choose a model that open_clip and transformers implement themselves.'
    )
