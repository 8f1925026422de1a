"""Ships the top-level `configs/` inside the package. Everything else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIGS = ['mmreclip.configs'] + [
    f'mmreclip.configs.{directory}'
    for directory in find_namespace_packages('configs', exclude=['*__pycache__'])
]

setup(
    packages=find_packages(include=['mmreclip*']) + CONFIGS,
    package_dir={'mmreclip': 'mmreclip', 'mmreclip.configs': 'configs'},
)
