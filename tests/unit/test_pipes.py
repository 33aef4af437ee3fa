"""The room in a pipe whose reader is frozen."""

import fcntl
import os
from contextlib import closing

from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.pipes import OpenPipes
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import Process


class OnePipe:
    """Shows only this pipe, so that the test's own output is left alone."""

    def __init__(self, descriptor):
        self._files = {descriptor: os.readlink(f"/proc/self/fd/{descriptor}")}

    def open_files(self, process):
        return self._files


def test_a_pipe_has_more_room_each_time_that_its_reader_is_frozen():
    reading, writing = os.pipe()
    reader = Process(pid=os.getpid(), ppid=os.getppid())
    with open(reading), open(writing, "w"), closing(OpenPipes(OnePipe(reading))) as pipes:
        usual = fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)
        for _ in range(2):
            pipes.keep_flowing_into(reader)
            assert fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ) > usual
            pipes.release(reader)
            assert fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ) == usual
