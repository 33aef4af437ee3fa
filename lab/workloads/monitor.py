"""An NVML monitor: it has the GPUs open and holds no memory. Arguments only show in its command line."""

import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

if __name__ == "__main__":
    gpu.watch()
    print("ready", flush=True)
    signal.pause()
