"""A real PyTorch job for torchrun. On TERM its ranks agree to stop, and save to the path that is given."""

import os
import signal
import sys
import time


def main() -> None:
    import torch
    import torch.distributed as dist

    asked: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: asked.append(number))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")  # NCCL takes only one rank for each GPU
    model = torch.nn.Linear(2048, 2048).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    os.write(1, b"ready\n")
    stopping = torch.zeros(1)
    while not stopping.item():
        optimiser.zero_grad()
        model(torch.rand(256, 2048, device="cuda")).square().mean().backward()
        optimiser.step()
        stopping.fill_(len(asked))
        dist.all_reduce(stopping)
    time.sleep(2)  # as a large checkpoint takes
    savers = dist.new_group(backend="gloo")  # this needs torchrun's store, as a distributed checkpoint does
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict()}, sys.argv[1])
    dist.barrier(savers)
    os.write(1, b"saved\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
