"""Trains a small classifier on several ranks, which are GPUs if there are any.

mezzo launch --nproc 2 examples/distributed.py
"""

import mezzo
import mezzo.distributed as dist
import mezzo.nn.functional as F
from mezzo import Tensor, nn
from mezzo.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group()
device = "cuda" if mezzo.cuda.is_available() else "cpu"

mezzo.manual_seed(0)
points = mezzo.randn(2048, 2)
data = TensorDataset(points, (points.prod(1) > 0).long())
sampler = DistributedSampler(data)

network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2)).to(device)
model = nn.parallel.DistributedDataParallel(network)
optimizer = mezzo.optim.AdamW(model.parameters(), lr=0.01)


@mezzo.capture
def step(x: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    with mezzo.autocast(device, mezzo.bfloat16):
        loss = F.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
    return loss


for epoch in range(3):
    sampler.set_epoch(epoch)
    batches = DataLoader(data, batch_size=64, sampler=sampler)
    loss = mezzo.stack([step(x.to(device), labels.to(device)) for x, labels in batches]).mean()
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    if dist.get_rank() == 0:
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

dist.destroy_process_group()
