"""Running a config in other processes."""

import os
import socket
import subprocess
import sys

from mmreclip.engine.config.serialization import format_config
from tests.paths import ROOT

PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get('PYTHONPATH')]))
ENV = dict(os.environ, PYTHONPATH=PATH, OMP_NUM_THREADS='1', CUDA_VISIBLE_DEVICES='')


def write_config(cfg, path):
    path.write_text(format_config(cfg.to_dict()))
    return str(path)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return probe.getsockname()[1]


def start_ranks(arguments, world_size=2, **variables):
    """Start a script as torchrun would, on the loopback address."""
    shared = dict(
        ENV,
        MASTER_ADDR='127.0.0.1',
        MASTER_PORT=str(find_free_port()),
        WORLD_SIZE=str(world_size),
        GLOO_SOCKET_IFNAME='lo',
        **variables,
    )
    return [
        subprocess.Popen(
            [sys.executable, *arguments], env=dict(shared, RANK=str(rank), LOCAL_RANK=str(rank))
        )
        for rank in range(world_size)
    ]


def run_ranks(arguments, **options):
    ranks = start_ranks(arguments, **options)
    try:
        assert [rank.wait(240) for rank in ranks] == [0] * len(ranks)
    finally:
        for rank in ranks:
            rank.kill()
