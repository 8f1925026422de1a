"""Time all of a benchmark's DaPL pairs against one zero-shot pass over its images.

Both start with an empty feature cache. It takes the arguments of `tools/run_benchmark.py`.
"""

import copy
import tempfile
import time

from mmreclip.apis import training
from mmreclip.apis.benchmark import run_benchmark
from mmreclip.cli.tools import build_common_parser, load_config_from_arguments


def main() -> None:
    cfg = load_config_from_arguments(build_common_parser(str(__doc__)).parse_args())
    with tempfile.TemporaryDirectory() as directory:
        cfg.merge_from_dict(
            dict(work_dir=f'{directory}/zero_shot', quiet=True, feature_cache=False)
        )
        start = time.perf_counter()
        for target in cfg.benchmark.domains:
            target_cfg = copy.deepcopy(cfg)
            target_cfg.benchmark.update(source=None, target=target)
            training.run_test(target_cfg)
        zero_shot = time.perf_counter() - start

        cfg.merge_from_dict(dict(work_dir=f'{directory}/pairs', feature_cache=f'{directory}/cache'))
        start = time.perf_counter()
        print(run_benchmark(cfg))
        pairs = time.perf_counter() - start
    print(f'zero-shot {zero_shot:.0f} s, all pairs {pairs:.0f} s, {pairs / zero_shot:.2f}x')


if __name__ == '__main__':
    main()
