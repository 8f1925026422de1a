#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT DEVICES [more arguments of test.py]
# On several nodes, run it on each with NNODES, NODE_RANK, MASTER_ADDR and PORT set.
set -euo pipefail

exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$3" \
  --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
  "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
