"""Diagnosing an installation. Everything that might be broken is imported in another process."""

import json
import platform
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

from mmreclip.errors import HEADLESS_OPENCV

OK, NOTE, FAIL = 'ok', 'note', 'FAIL'
UPSTREAM_PACKAGES = ('mmengine', 'mmcv', 'mmcv-lite', 'mmdet')  # the fork has the same modules
LIBRARIES = (
    *('torch', 'torchvision', 'transformers', 'open_clip_torch', 'mmpretrain'),
    *('onedl-mmengine', 'onedl-mmcv', 'onedl-mmdetection', *UPSTREAM_PACKAGES),
)
FRESH_INSTALL = 'in a new environment, from the mmreclip checkout: pip install ".[all]"'

# Each script sets `lines` to the messages to print if it succeeds.
PROBES = {
    'torch': """
import torch, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
devices = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
lines = [f'GPU: {device.name}, {device.total_memory / 2**30:.0f} GB' for device in devices]
if devices:
    torch.ones(1, device='cuda').add(1).item()
lines = lines or [f'no GPU, so runs use the CPU with {torch.get_num_threads()} threads']
""",
    'detection': """
import pathlib, torch, mmreclip.detection, mmreclip.ops.mmcv_ext
from mmreclip.detection.models.glip.model_zoo import MODEL_ZOO, load_upstream_config
load_upstream_config('glip-t')
directory = pathlib.Path(torch.hub.get_dir(), 'checkpoints')
files = {name: directory / model.url.split('/')[-1] for name, model in MODEL_ZOO.items()}
cached = [name for name, file in files.items() if file.exists()]
compiled = mmreclip.ops.mmcv_ext.is_compiled()
lines = [
    'detection works, ' + ('with compiled mmcv' if compiled else 'and needs no compiled mmcv'),
    f'GLIP weights in {directory}: {", ".join(cached) or "none yet; the first run downloads them"}',
]
""",
    'classification': """
import huggingface_hub, open_clip, mmreclip.classification
from mmreclip.apis.classifier_config import DEFAULT_MODEL
name = open_clip.get_pretrained_cfg(DEFAULT_MODEL, 'openai')['hf_hub'].rstrip('/')
file = huggingface_hub.try_to_load_from_cache(name, 'open_clip_model.safetensors')
state = 'cached' if isinstance(file, str) else 'not cached yet; the first run downloads them'
lines = ['classification works', f'CLIP weights {name}: {state}']
""",
}
# The fix for each substring of an import error.
FIX_BY_ERROR = {
    'libGL': f'OpenCV requires GUI libraries: {HEADLESS_OPENCV}',
    'undefined symbol': 'mmcv was compiled for another torch. Reinstall that torch, or '
    + FRESH_INSTALL,
    'torchvision::nms': 'install a matching pair: pip install --force-reinstall torch torchvision',
}


class Finding(NamedTuple):
    level: str
    text: str
    fix: str = ''


def get_installed_versions() -> dict[str, str]:
    return {
        name: distribution.version
        for name in LIBRARIES
        for distribution in metadata.distributions(name=name)
    }


def run_probe(code: str) -> list[str] | str:
    """Return a probe's lines, or the last line of its error."""
    script = f'{code}\nimport json\nprint(json.dumps(lines))'
    process = subprocess.run(
        [sys.executable, '-c', script], capture_output=True, text=True, check=False
    )
    if process.returncode:
        return (process.stderr.strip() or f'crashed with status {process.returncode}').splitlines()[
            -1
        ]
    return json.loads(process.stdout.splitlines()[-1])


def diagnose_installation(
    versions: Mapping[str, str], probes: Mapping[str, list[str] | str]
) -> list[Finding]:
    """Return findings from library `versions` and the output of `run_probe` by component."""
    version_list = ', '.join(f'{name} {version}' for name, version in versions.items())
    findings = [
        Finding(OK, f'Python {platform.python_version()}, {version_list or "no libraries yet"}')
    ]
    if upstream := [name for name in UPSTREAM_PACKAGES if name in versions]:
        fix = (
            f'pip uninstall -y {" ".join(upstream)}, then reinstall the onedl- packages; '
            f'or {FRESH_INSTALL}'
        )
        findings.append(Finding(FAIL, "upstream and its fork overwrite each other's files", fix))
    if 'mmpretrain' in versions:
        cause = 'with upstream MMPretrain and transformers 5, mmdet cannot be imported'
        findings.append(Finding(FAIL, cause, 'pip uninstall mmpretrain'))
    is_required = {
        'torch': True,
        'detection': 'onedl-mmdetection' in versions,
        'classification': 'open_clip_torch' in versions,
    }
    for component, outcome in probes.items():
        if isinstance(outcome, list):
            findings += [Finding(OK, line) for line in outcome]
            continue
        install = (
            'pip install ".[clip]"' if component == 'classification' else 'pip install ".[all]"'
        )
        fix = next((fix for pattern, fix in FIX_BY_ERROR.items() if pattern in outcome), install)
        if is_required[component]:
            findings.append(Finding(FAIL, f'{component}: {outcome.partition(". Run: ")[0]}', fix))
        else:
            findings.append(Finding(NOTE, f'{component} is not installed', install))
    return findings


def examine_installation() -> list[Finding]:
    """Run all `PROBES` in parallel, and return the findings."""
    with ThreadPoolExecutor() as pool:
        return diagnose_installation(
            get_installed_versions(),
            dict(zip(PROBES, pool.map(run_probe, PROBES.values()), strict=True)),
        )
