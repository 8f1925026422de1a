#!/usr/bin/env bash
# The tests and the speed table on a GPU host that has no network.
#   benchmarks/offline.sh bundle        with a network: download wheels into .cache/wheels
#   benchmarks/offline.sh test [ARGS]   on the host: pytest ARGS, by default the CUDA tests
#   benchmarks/offline.sh speed [ARGS]  on the host: benchmarks.speed ARGS
# The host is x86-64 Linux with Python HOST_PYTHON_VERSION (3.12), torch, torchvision,
# transformers 5, SciPy, scikit-image, matplotlib, OpenCV, rich, pytest and hypothesis.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
wheels=$PWD/.cache/wheels
site=$PWD/.cache/offline

download_wheels() { # GROUP REQUIREMENT...
  "$python" -m pip download --quiet --no-deps --only-binary=:all: --dest "$wheels/$1" \
    --python-version "${HOST_PYTHON_VERSION:-3.12}" \
    --platform=manylinux{_2_28,_2_27,_2_26,_2_24,_2_17,2014,1}_x86_64 "${@:2}"
}

install_wheels() { # GROUP
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --upgrade \
    --target "$site/$1" "$wheels"/common/*.whl "$wheels/$1"/*.whl
}

case ${1:-} in
bundle)
  rm -rf "$wheels"
  download_wheels common addict yapf platformdirs termcolor terminaltables pycocotools shapely six
  download_wheels native open_clip_torch timm imaug ftfy wcwidth pillow-heif \
    faster-coco-eval annotated-types typing-inspection typing-extensions pydantic
  # pydantic accepts exactly one version of pydantic-core.
  download_wheels native "$(unzip -p "$wheels"/native/pydantic-*.whl '*/METADATA' |
    grep -o -m1 'pydantic.core==[0-9.]*')"
  # These are built from source. Without mmcv's compiled operations, all are pure Python.
  MMCV_WITH_OPS=0 "$python" -m pip wheel --quiet --no-deps --wheel-dir "$wheels/native" \
    onedl-mmcv onedl-mmdetection onedl-mmengine
  # Upstream GLIP cannot be built under transformers 5.
  download_wheels baseline mmdet==3.3.0 mmcv-lite==2.2.0 mmengine transformers==4.53.3 \
    'tokenizers<0.22' 'huggingface_hub<1'
  du -sh "$wheels"
  ;;
test)
  install_wheels native
  [ $# -gt 1 ] || set -- test -k cuda
  HF_HUB_OFFLINE=1 PYTHONPATH=$PWD:$site/native "$python" -m pytest -q "${@:2}"
  ;;
speed)
  install_wheels native
  install_wheels baseline
  sed -i "s/^mmcv_maximum_version = .*/mmcv_maximum_version = '2.3.0'/" \
    "$site/baseline/mmdet/__init__.py"
  # The host's add-ons to transformers need versions that the baseline's wheels hide.
  echo "import sys; sys.modules.update(accelerate=None, peft=None, timm=None, jax=None)" \
    >"$site/baseline/sitecustomize.py"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec %q "$@"\n' "$site/baseline" "$python" \
    >"$site/baseline/python"
  chmod +x "$site/baseline/python"
  HF_HUB_OFFLINE=1 PYTHONPATH=$PWD:$site/native "$python" -m benchmarks.speed \
    --baseline-python "$site/baseline/python" "${@:2}"
  ;;
*)
  echo "usage: $0 bundle | test [ARGS] | speed [ARGS]" >&2
  exit 2
  ;;
esac
