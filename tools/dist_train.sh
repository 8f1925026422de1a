#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG DEVICES [more arguments of train.py]
# On several nodes, run it on each with NNODES, NODE_RANK, MASTER_ADDR and PORT set.
set -euo pipefail

exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$2" \
  --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
  "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
