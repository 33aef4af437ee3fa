"""A stand-in for a Jupyter kernel: it runs each line of its input as a cell, and ends with its server."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

if __name__ == "__main__":
    for cell in sys.stdin:
        exec(cell, {"gpu": gpu})
        print("done", flush=True)
