"""Trains a Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017) on MNIST's digits.

    python examples/wgan_gp.py --data path/to/mnist

The penalty is a function of the critic's gradient, so training needs second derivatives. But for
`capture` and the reader of the data, this is a PyTorch program.
"""

import argparse
from pathlib import Path

import mezzo as torch
from mezzo import Tensor, nn
from mezzo.datasets.mnist import load_mnist

LATENTS = 64


def make_generator(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(LATENTS, 2 * width * 7 * 7),
        nn.Unflatten(1, (2 * width, 7, 7)),
        nn.ReLU(),
        nn.ConvTranspose2d(2 * width, width, 4, 2, 1),
        nn.ReLU(),
        nn.ConvTranspose2d(width, 1, 4, 2, 1),
        nn.Sigmoid(),
    )


def make_critic(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, 2 * width, 4, 2, 1),
        nn.GroupNorm(1, 2 * width),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(2 * width * 7 * 7, 1),
    )


def critic_loss(critic: nn.Module, real: Tensor, fake: Tensor, mix: Tensor) -> Tensor:
    between = torch.lerp(real, fake, mix).requires_grad_()
    (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (slopes.view(len(real), -1).norm(dim=1) - 1).square().mean()
    loss: Tensor = critic(fake).float().mean() - critic(real).float().mean() + 10 * penalty
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of MNIST's files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.tensor(load_mnist(options.data)["train"], device=device).unsqueeze(1) / 255
    generator, critic = (
        make_generator(options.width).to(device),
        make_critic(options.width).to(device),
    )
    optimizers = [torch.optim.Adam(m.parameters(), 2e-4, (0.0, 0.9)) for m in (generator, critic)]
    autocast = torch.autocast(device, torch.bfloat16, enabled=device == "cuda")

    def generate() -> Tensor:
        fake: Tensor = generator(torch.randn(options.batch, LATENTS, device=device)).float()
        return fake

    def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    @torch.capture
    def train_critic() -> Tensor:
        real = images[torch.randint(len(images), (options.batch,), device=device)]
        mix = torch.rand(options.batch, 1, 1, 1, device=device)
        with autocast:
            loss = critic_loss(critic, real, generate().detach(), mix)
        descend(optimizers[1], loss)
        return loss.detach()

    @torch.capture
    def train_generator() -> None:
        with autocast:
            loss = -critic(generate()).float().mean()
        descend(optimizers[0], loss)

    for step in range(options.steps):
        losses = [train_critic() for _ in range(5)]
        train_generator()
        if step % max(options.steps // 10, 1) == 0:
            print(f"step {step}: critic's loss {losses[-1].item():.3f}")


if __name__ == "__main__":
    main()
