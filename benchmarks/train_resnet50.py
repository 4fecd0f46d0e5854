"""Trains torchvision's ResNet-50 on random images, and prints the time of a step.

It is plain PyTorch code. Compare `python train_resnet50.py`, the same with `--compile`, and
`mezzo run train_resnet50.py`.
"""

import argparse
import time

import torch
import torchvision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--warm-up", type=int, default=10)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if args.channels_last else torch.contiguous_format
    model = torchvision.models.resnet50().to(device, memory_format=layout).train()
    if args.compile:
        model = torch.compile(model)
    criterion = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    scaler = torch.amp.GradScaler(device, enabled=args.dtype == "float16")
    shape = 4, args.batch_size, 3, args.size, args.size
    images = [x.contiguous(memory_format=layout) for x in torch.randn(shape, device=device)]
    labels = torch.randint(1000, shape[:2], device=device)

    def train(steps: int) -> float:
        for step in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, getattr(torch, args.dtype)):
                outputs = model(images[step % len(images)])
                loss = criterion(outputs, labels[step % len(images)])
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss.item()  # This waits for the GPU.

    train(args.warm_up)
    start = time.perf_counter()
    loss = train(args.steps)
    elapsed = time.perf_counter() - start
    print(f"ResNet-50: {1000 * elapsed / args.steps:.2f} ms a step, loss {loss:.3f}")


if __name__ == "__main__":
    main()
