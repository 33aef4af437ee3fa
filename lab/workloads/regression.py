"""A small real training run: fits a sine on the GPU, for ever."""

import itertools

import torch

model = torch.nn.Sequential(torch.nn.Linear(1, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)).cuda()
optimiser = torch.optim.Adam(model.parameters())
for step in itertools.count(1):
    for _batch in range(100):
        x = torch.rand(4096, 1, device="cuda") * 6
        loss = torch.nn.functional.mse_loss(model(x), x.sin())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"step {step} loss {loss.item():.5f}")
