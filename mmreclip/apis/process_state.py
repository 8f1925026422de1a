"""Restoring the global state that mmengine and torchrun change, for callers that keep running."""

import gc
import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils import ManagerMixin
from mmengine.visualization import Visualizer

from mmreclip.ops.allocator import release_freed_memory

# The handlers that torchrun replaces and does not restore.
SIGNAL_NAMES = ('SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT')
# mmengine and torchrun set these for several processes.
THREAD_VARIABLES = ('OMP_NUM_THREADS', 'MKL_NUM_THREADS')


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """On leaving the block, restore what a run changes in its process, and free its memory.

    That is the random generators, mmengine's current scope, logger, message hub and visualizer,
    the signal handlers, the start method of processes, thread counts and the current CUDA device.
    """
    with ExitStack() as stack:
        if not gc.get_freeze_count():  # so that the final collection scans only the run's objects
            gc.freeze()
            stack.callback(gc.unfreeze)
        stack.callback(_release_memory)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        # Reading a CUDA generator would initialize CUDA, even for a run on the CPU.
        gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(range(gpu_count)))
        stack.callback(_restore_cuda_device, torch.cuda.current_device() if gpu_count else 0)
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        start_method = multiprocessing.get_start_method(allow_none=True)
        stack.callback(multiprocessing.set_start_method, start_method, force=True)
        multiprocessing.set_start_method(None, force=True)  # mmengine warns if it replaces one
        for name in set(THREAD_VARIABLES) - set(os.environ):
            stack.callback(os.environ.pop, name, None)
        if threading.current_thread() is threading.main_thread():
            for number in (each for each in signal.Signals if each.name in SIGNAL_NAMES):
                if (handler := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, handler)
        for manager in (DefaultScope, MMLogger, MessageHub, Visualizer):
            stack.callback(_remove_new_instances, manager, set(manager._instance_dict))
        yield


def _remove_new_instances(manager: type[ManagerMixin], previous_names: set[str]) -> None:
    """mmengine keeps every instance, takes the newest as current, and has no call to remove one."""
    for name in set(manager._instance_dict) - previous_names:
        instance = manager._instance_dict.pop(name)
        for handler in instance.handlers if isinstance(instance, MMLogger) else ():
            handler.close()


def _restore_cuda_device(index: int) -> None:
    if torch.cuda.is_initialized() and torch.cuda.current_device() != index:
        torch.cuda.set_device(index)


def _release_memory() -> None:
    """A runner, its hooks and its model refer to each other, so only a collection frees them."""
    gc.collect()
    torch.cuda.empty_cache()
    release_freed_memory()
