import platform
import subprocess
import sys

import pytest

from mmreclip.ops import allocator

# Prints the page faults of filling 64 MB that was just freed: by default, tuned, and after a trim.
PROGRAM = """
import resource, runpy, sys
allocator = runpy.run_path(sys.argv[1])
def count_faults():
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b'x' * int(2.0**26)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start
count_faults()
print(count_faults())
allocator['retain_freed_memory']()
count_faults()
print(count_faults())
allocator['release_freed_memory']()
print(count_faults())
"""


def test_freed_memory_is_reused_until_it_is_released():
    name, version = platform.libc_ver()
    if name != 'glibc' or tuple(map(int, version.split('.'))) < (2, 36):
        pytest.skip('needs glibc 2.36')
    output = subprocess.check_output([sys.executable, '-c', PROGRAM, allocator.__file__])
    default_count, tuned_count, released_count = map(int, output.split())
    assert 4 * tuned_count < min(default_count, released_count)
