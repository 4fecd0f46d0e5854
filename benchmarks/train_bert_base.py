"""Trains transformers' BERT-base on random sentences, and prints the time of a step.

It is plain PyTorch code. Compare `python train_bert_base.py`, the same with `--compile`, and
`mezzo run train_bert_base.py`.
"""

import argparse
import time

import torch
from transformers import BertConfig, BertForMaskedLM, BertForSequenceClassification


def make_batch(args: argparse.Namespace, config: BertConfig) -> dict[str, torch.Tensor]:
    ids = torch.randint(1000, config.vocab_size, (args.batch_size, args.length))
    lengths = torch.randint(args.length // 2, args.length + 1, (args.batch_size, 1))
    visible = torch.arange(args.length) < lengths
    if args.task == "classify":
        labels = torch.randint(config.num_labels, (args.batch_size,))
    else:
        labels = ids.masked_fill(~visible | (torch.rand(ids.shape) > 0.15), -100)
    return {"input_ids": ids * visible, "attention_mask": visible.long(), "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=["classify", "fill-mask"], default="classify")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--warm-up", type=int, default=10)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = BertConfig(num_hidden_layers=args.layers)
    kind = BertForSequenceClassification if args.task == "classify" else BertForMaskedLM
    model = kind(config).to(device).train()
    if args.compile:
        model = torch.compile(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    total = args.warm_up + args.steps
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)
    scaler = torch.amp.GradScaler(device, enabled=args.dtype == "float16")
    batches = [{k: x.to(device) for k, x in make_batch(args, config).items()} for _ in range(4)]

    def train(steps: int) -> float:
        for step in range(steps):
            with torch.autocast(device, getattr(torch, args.dtype)):
                loss = model(**batches[step % len(batches)]).loss
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            optimizer.zero_grad()
        return loss.item()  # This waits for the GPU.

    train(args.warm_up)
    start = time.perf_counter()
    loss = train(args.steps)
    elapsed = time.perf_counter() - start
    print(f"BERT-base: {1000 * elapsed / args.steps:.2f} ms a step, loss {loss:.3f}")


if __name__ == "__main__":
    main()
