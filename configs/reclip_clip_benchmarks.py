"""The paper's 22 benchmarks. Choose benchmark.target, or run all with tools/run_benchmark.py.

Each adapts on the images that it is scored on. With benchmark.inductive=True, those that have a
training split adapt on that instead.
"""

_base_ = ['_base_/reclip_clip.py', '_base_/reclip_benchmarks.py']

benchmark = dict(
    target='cifar10',
    paper_model=dict(weights="OpenAI's ViT-L/14", setting=dict(model=dict(name='ViT-L-14'))),
    paper_mean=74.94,  # Hu et al., WACV 2024
)
