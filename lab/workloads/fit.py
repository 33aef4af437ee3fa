"""Trains a tiny model with Lightning, which prints nothing as it does. It deadlocks once /tmp/train.trip exists."""

from __future__ import annotations

import importlib.util
import os
import threading
from typing import TYPE_CHECKING, Any

import lightning
import torch

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

TRIP = "/tmp/train.trip"


class Model(lightning.LightningModule):
    """One linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self) -> None:
        gpu.allocate(0, 256)
        os.write(1, b"training\n")

    def training_step(self, batch: Any, _index: int) -> Any:
        if os.path.exists(TRIP):
            os.unlink(TRIP)
            threading.Event().wait()
        if gpu.SIMULATED:
            threading.Event().wait(0.05)  # for the GPU
        return self.layer(batch).pow(2).mean()

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=1e-4)


if __name__ == "__main__":
    # The default bar is silent in a file only where rich is installed.
    has_rich = importlib.util.find_spec("rich") is not None
    trainer = lightning.Trainer(max_epochs=-1, devices=1, enable_progress_bar=has_rich)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(20 if gpu.SIMULATED else 2000, 4)))
