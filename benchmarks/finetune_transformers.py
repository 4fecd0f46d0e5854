"""Fine-tunes with transformers by the recipe of `mezzo train bert`, to compare their scores.

    python finetune_transformers.py --model NAME_OR_DIR --data glue/MRPC --seeds 0 1 2

Prints the validation scores of each seed as a JSON line.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from mezzo.cli.bert_trainer import EVALUATION_BATCH, Recipe, class_scores
from mezzo.cli.trainer import in_batches, shuffled_batches
from mezzo.datasets.labelled_text import LabelledText, load_labelled_text


def finetune(
    source: str, task: LabelledText, recipe: Recipe, seed: int, device: str
) -> dict[str, float]:
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.BertForSequenceClassification.from_pretrained(
        source, num_labels=len(task.classes), dtype=torch.float32
    ).to(device)

    def run(split: str, examples: Sequence[int]) -> Any:
        part = task.splits[split].part(examples)
        columns = map(list, zip(*part.texts, strict=True))
        batch = tokenizer(
            *columns,
            padding=True,
            truncation=True,
            max_length=recipe.max_length,
            return_tensors="pt",
        )
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            return model(**batch.to(device), labels=torch.tensor(part.targets, device=device))

    random, count = np.random.default_rng(seed), len(task.splits["train"].texts)
    plan = [
        examples
        for _ in range(recipe.epochs)
        for examples in shuffled_batches(count, recipe.batch_size, random)
    ]
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1]},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, recipe.lr, weight_decay=recipe.weight_decay, fused=True)
    warm = round(recipe.warm_share * len(plan))
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warm, len(plan))
    scaler = torch.amp.GradScaler(device, enabled=device == "cuda")
    model.train()
    for examples in plan:
        optimizer.zero_grad()
        scaler.scale(run("train", examples).loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()

    model.eval()
    targets = np.array(task.splits["valid"].targets)
    with torch.no_grad():
        parts = in_batches(range(len(targets)), EVALUATION_BATCH)
        logits = torch.cat([run("valid", part).logits for part in parts])
    return class_scores(logits.argmax(1).cpu().numpy(), targets, len(task.classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lr", type=float, default=Recipe.lr)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    task = load_labelled_text(args.data)
    for seed in args.seeds:
        scores = finetune(args.model, task, Recipe(lr=args.lr), seed, args.device)
        print(json.dumps({"seed": seed} | scores), flush=True)


if __name__ == "__main__":
    main()
