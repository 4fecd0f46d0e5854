"""Trains a model with layers from highway.cpp."""

from highway import Highway

import mezzo
from mezzo import nn

device = "cuda" if mezzo.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(1, 32), Highway(32), Highway(32, gate_shift=0), nn.Linear(32, 1))
optimizer = mezzo.optim.Adam(model.to(device).parameters(), lr=0.01)


@mezzo.capture
def step(x: mezzo.Tensor) -> mezzo.Tensor:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), (2 * x).sin())
    loss.backward()
    optimizer.step()
    return loss


for _ in range(400):
    loss = step(mezzo.rand(128, 1, device=device) * 4 - 2)
print(model)
print(f"loss {loss.item():.4f}")
