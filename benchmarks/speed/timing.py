"""Interleaved timing of programs, each in its own process so that it has its own peak memory.

`python -m benchmarks.speed.timing DESCRIPTOR` is the worker. The baseline interpreter runs it too,
so this module does not import mmreclip.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from benchmarks.speed.counting import Counts, count_operations

ROOT = Path(__file__).resolve().parents[2]
MAX_WARM_UP_SECONDS = 20  # a longer first iteration is measured, since its warm-up is negligible

RecordIteration = Callable[[], None]


class Program(NamedTuple):
    # Picklable. Calls its argument once it is set up, and again after each iteration.
    run: Callable[[RecordIteration], None]
    python: str = sys.executable
    is_peer: bool = False  # a further baseline. The first program of a row is always one
    # Picklable. Called in the worker after each round, and the next round starts with a warm-up.
    release_memory: Callable[[], None] | None = None


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all threads and child processes
    gigabytes: float  # the peak that torch reserved on the GPU if one was used, else resident
    operation_count: int | None
    synchronization_count: int | None  # None without a GPU


def repeat_forever(iterate: Callable[[], object], record_iteration: RecordIteration) -> None:
    while True:
        record_iteration()
        iterate()


def run_interleaved(
    programs: dict[str, Program], round_count: int, with_counts: bool = False
) -> dict[str, Measurement]:
    """Return each program's median time. Operations are counted in one extra, untimed iteration."""
    connections: dict[str, Connection] = {}
    rounds: dict[str, list[Measurement]] = {name: [] for name in programs}
    latest: dict[str, Measurement] = {}

    def receive_measurement(name: str) -> Measurement:
        try:
            return Measurement(*connections[name].recv())
        except (EOFError, ConnectionError):
            raise RuntimeError(f'The program {name!r} exited. Its traceback is above.') from None

    def run_iteration(name: str, count: bool = False) -> Measurement:
        connections[name].send(count)
        return receive_measurement(name)

    with ExitStack() as stack:
        for name, program in programs.items():
            connections[name], child = multiprocessing.Pipe()
            command = [program.python, '-W', 'ignore', '-m', __name__, str(child.fileno())]
            worker = subprocess.Popen(command, cwd=ROOT, pass_fds=[child.fileno()])
            stack.enter_context(worker)
            stack.callback(worker.kill)
            child.close()
            connections[name].send(program.run)
        for name in programs:
            receive_measurement(name)
        for round_index in range(round_count):
            for name, program in programs.items():
                latest[name] = run_iteration(name)
                is_short = latest[name].seconds < MAX_WARM_UP_SECONDS
                if program.release_memory or (round_index == 0 and is_short):
                    latest[name] = run_iteration(name)
                rounds[name].append(latest[name])
                if program.release_memory:
                    connections[name].send(program.release_memory)
        if with_counts:
            latest = {name: run_iteration(name, count=True) for name in programs}
    return {
        name: latest[name]._replace(
            seconds=median(each.seconds for each in rounds[name]),
            cpu_seconds=median(each.cpu_seconds for each in rounds[name]),
        )
        for name in programs
    }


def _read_clocks() -> tuple[float, float]:
    """Return the wall-clock time and the CPU time, in seconds."""
    times = os.times()
    return time.perf_counter(), time.process_time() + times.children_user + times.children_system


def _read_peak_resident_bytes() -> int:
    """Of this process or its largest child. Its own `ru_maxrss` would include its parent's peak."""
    own_kilobytes = int(Path('/proc/self/status').read_text().partition('VmHWM:')[2].split()[0])
    return 1024 * max(own_kilobytes, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def _serve_program(connection: Connection) -> None:
    counts, counting = Counts(), ExitStack()
    start_times = _read_clocks()

    def record_iteration() -> None:
        nonlocal counts, start_times
        counting.close()
        peak_bytes = _read_peak_resident_bytes()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            peak_bytes = torch.cuda.max_memory_reserved()
        seconds = [end - start for start, end in zip(start_times, _read_clocks(), strict=True)]
        connection.send((*seconds, peak_bytes / 2**30, counts.operations, counts.synchronizations))
        while callable(message := connection.recv()):
            message()
        counts = counting.enter_context(count_operations()) if message else Counts()
        start_times = _read_clocks()

    run = connection.recv()
    warnings.simplefilter('ignore')
    torch.manual_seed(0)
    run(record_iteration)


if __name__ == '__main__':
    _serve_program(Connection(int(sys.argv[1])))
