"""A model server to deploy. It doubles a number: with PyTorch on a real GPU, and by arithmetic on the simulated one."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path.insert(0, "/lab/workloads")
import gpu
from model import VERSION

_loaded = []


def load():
    """Puts the weight that the build wrote on the GPU, and returns the model."""
    weight = float(Path("weight").read_text())
    if gpu.SIMULATED:
        gpu.allocate(0, 256)
        return lambda number: weight * number
    import torch

    layer = torch.nn.Linear(1, 1, bias=False).cuda()
    torch.nn.init.constant_(layer.weight, weight)
    return lambda number: layer(torch.tensor([number], device="cuda")).item()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not _loaded:
            _loaded.append(load())
        if VERSION == "broken":
            self.send_error(500)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"version {VERSION}: {_loaded[0](float(self.path[1:]))}".encode())


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
