"""A PyTorch training script, ported. The lines that changed are marked."""

import mezzo as torch  # Was: import torch
import mezzo.nn.functional as F  # Was: import torch.nn.functional as F
from mezzo import nn  # Was: from torch import nn
from mezzo.utils.data import DataLoader, TensorDataset  # Was: from torch.utils.data import ...

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

# Noisy pictures of one bar, which lies (label 0) or stands (label 1).
labels = torch.randint(2, (512,))
bars = F.one_hot(torch.randint(12, (512,)), 12)[:, None, :, None].expand(-1, 1, 12, 12)
images = torch.where(labels[:, None, None, None] == 1, bars.transpose(2, 3), bars)
images = images + 0.2 * torch.randn(images.shape)
loader = DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True)

model = nn.Sequential(
    nn.Conv2d(1, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.AdaptiveMaxPool2d(1),
    nn.Flatten(),
    nn.Linear(8, 2),
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
scaler = torch.amp.GradScaler(device)


@torch.capture  # New, and optional: replays the step as one graph.
def step(x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer.zero_grad()
    with torch.autocast(device, torch.float16):
        loss = F.cross_entropy(model(x), y)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()


for _ in range(6):
    for x, y in loader:
        step(x.to(device), y.to(device))

with torch.no_grad():
    guesses = model.eval()(images.to(device)).argmax(1).cpu()
print(f"accuracy {(guesses == labels).float().mean().item():.3f}")
