"""Fine-tunes with transformers by the recipe of `mezzo train bert`, to compare their scores.

    python finetune_transformers.py --model NAME_OR_DIR --data glue/MRPC --seeds 0 1 2

A seed gives the head, the batches and the rates that it gives that command. Only dropout is
PyTorch's own. Prints the validation scores of each seed as a JSON line.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import mezzo
from mezzo.bench.modes import PRECISIONS
from mezzo.cli.train.bert.trainer import EVALUATION_BATCH, Recipe, class_scores
from mezzo.cli.train.fit import random_for
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import Progress, in_batches, shuffled_batches, warm_up_then_fall
from mezzo.datasets.labelled_text import LabelledText, load_labelled_text
from mezzo.models import BertForSequenceClassification


def with_mezzos_head(source: str, classes: int, seed: int) -> Any:
    mezzo.manual_seed(seed)
    ours, info = BertForSequenceClassification.from_pretrained(
        source, num_labels=classes, output_loading_info=True
    )
    drawn = ours.state_dict()
    model = transformers.BertForSequenceClassification.from_pretrained(
        source, num_labels=classes, dtype=torch.float32
    )
    head = {name: torch.tensor(drawn[name].numpy()) for name in info["missing_keys"]}
    model.load_state_dict(head, strict=False)
    return model


class FineTuning:
    def __init__(
        self, source: str, task: LabelledText, recipe: Recipe, seed: int, device: str, dtype: Any
    ) -> None:
        self._task, self._recipe, self._seed = task, recipe, seed
        self._device, self._dtype = device, dtype
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.model = with_mezzos_head(source, len(task.classes), seed).to(device)

    def train(self) -> None:
        recipe, count = self._recipe, len(self._task.splits["train"].texts)
        plan = [
            (epoch + 1, examples)
            for epoch in range(recipe.epochs)
            for examples in shuffled_batches(
                count, recipe.batch_size, random_for(self._seed, epoch)
            )
        ]
        parameters = list(self.model.parameters())
        groups = [
            {"params": [p for p in parameters if p.dim() > 1]},
            {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        scaler = torch.amp.GradScaler(self._device, enabled=self._dtype == torch.float16)
        torch.manual_seed(self._seed)
        self.model.train()
        for step, (epoch, examples) in enumerate(plan):
            factor = warm_up_then_fall(Progress(step, len(plan), epoch), recipe.warm_share)
            for group in optimizer.param_groups:
                group["lr"] = recipe.lr * factor
            optimizer.zero_grad()
            scaler.scale(self._run("train", examples).loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, recipe.clip)
            scaler.step(optimizer)
            scaler.update()

    def scores(self) -> dict[str, float]:
        self.model.eval()
        targets = np.array(self._task.splits["valid"].targets)
        with torch.no_grad():
            parts = in_batches(range(len(targets)), EVALUATION_BATCH)
            logits = torch.cat([self._run("valid", part).logits for part in parts])
        return class_scores(logits.argmax(1).cpu().numpy(), targets, len(self._task.classes))

    def _run(self, split: str, examples: Sequence[int]) -> Any:
        part = self._task.splits[split].part(examples)
        batch = self._tokenizer(
            *map(list, zip(*part.texts, strict=True)),
            padding=True,
            truncation=True,
            max_length=self._recipe.max_length,
            return_tensors="pt",
        )
        labels = torch.tensor(part.targets, device=self._device)
        with torch.autocast(self._device, self._dtype, enabled=self._dtype != torch.float32):
            return self.model(**batch.to(self._device), labels=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lr", type=float, default=Recipe.lr)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=PRECISIONS, help="default: fp16, or fp32 on a CPU")
    args = parser.parse_args()
    task, recipe = load_labelled_text(args.data), Recipe(lr=args.lr)
    precision = Hardware.from_options(args).precision
    dtype = getattr(torch, PRECISIONS[precision])
    for seed in args.seeds:
        run = FineTuning(args.model, task, recipe, seed, args.device, dtype)
        run.train()
        print(json.dumps({"seed": seed, "precision": precision} | run.scores()), flush=True)


if __name__ == "__main__":
    main()
