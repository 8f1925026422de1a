"""The sample data and small models, and cached runs on them."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from mmengine import Config

from mmreclip.apis import training
from mmreclip.apis.request import AdaptRequest
from mmreclip.engine.config.overrides import apply_overrides
from mmreclip.storage.results import RESULTS_FILE, Results

SEEDS = (0, 1, 2)


@dataclass
class Samples:
    directory: Path
    work_dir: Path
    only: list[str]  # patterns of the runs that may be trained now

    def generate_file(self, name: str, tool: str, *inputs: Path) -> Path:
        """Return `work_dir/name`. If it is missing, create it with `tools/{tool} INPUTS OUTPUT`."""
        path = self.work_dir / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = path.with_name(f'part_{path.name}')
            subprocess.run(
                [sys.executable, self.directory / 'tools' / tool, *inputs, temporary], check=True
            )
            temporary.rename(path)
        return path

    def create_links(self, name: str, links: dict[str, Path]) -> Path:
        """Return the directory `work_dir/name`, with a symbolic link for each entry of `links`."""
        for relative_path, target in links.items():
            if not (link := self.work_dir / name / relative_path).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        return self.work_dir / name

    def run_adaptation(
        self,
        name: str,
        build_config: Callable[[AdaptRequest], Config],
        request: dict[str, Any],
        options: dict[str, Any],
    ) -> Results | None:
        """Run or resume `mmreclip adapt`. Return None for an unfinished run outside `only`."""
        run_directory = self.work_dir / name
        if (run_directory / RESULTS_FILE).exists() and (
            results := Results.read(run_directory)
        ).finished:
            return results
        if not any(fnmatch(name, pattern) for pattern in self.only):
            return None
        flags: Any = {k: str(v) if isinstance(v, Path) else v for k, v in request.items()}
        cfg = build_config(AdaptRequest(work_dir=str(run_directory), **flags))
        apply_overrides(cfg, {'quiet': True, **options})
        print(name, file=sys.stderr, flush=True)
        return training.run_training(cfg, resume='auto').results


def format_mean_and_std(values: list[float]) -> str:
    """Format the mean and, for several seeds, the standard deviation."""
    if not values:
        return '-'
    return f'{fmean(values):.1f}' + (f' ± {stdev(values):.1f}' if len(values) > 1 else '')


def count_guard_warnings(results: Results) -> int:
    """Count the guard's warnings, each of which names its stage."""
    return sum('the stage' in warning for warning in results.warnings)
