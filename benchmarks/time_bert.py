"""Times captured training steps of the BERT reference models, and prints one JSON line for each.

    python time_bert.py base large mrpc --data glue/MRPC

The step is that of `mezzo bench`, with random weights. `mrpc` is BERT-base on whole epochs of real
batches of 32, as `mezzo train bert` runs them; its time includes packing and uploading each batch.
"""

import argparse
import itertools
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo._pretrained import model_folder
from mezzo.bench.timing import milliseconds
from mezzo.cli.train.bert.tokenizer import TOKENIZER_FILES, Tokenizer
from mezzo.cli.train.bert.trainer import BertTrainer, Recipe
from mezzo.cli.train.options import Hardware
from mezzo.datasets.labelled_text import load_labelled_text
from mezzo.models import BertConfig, BertForMaskedLM, BertForSequenceClassification

BASE = BertConfig()
LARGE = BertConfig(
    hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
)
# The configuration, the shape of a batch, and any options of the masked-word head.
PADDED: dict[str, tuple[BertConfig, tuple[int, int], dict[str, Any] | None]] = {
    "base": (BASE, (32, 128), None),
    "base-512": (BASE, (8, 512), None),
    "large": (LARGE, (32, 128), None),
    "mlm": (BASE, (32, 128), {}),
    "mlm-labelled": (BASE, (32, 128), {"return_logits": False, "max_labels": 768}),
}

Step = Callable[[], Tensor]


def padded_step(name: str, hardware: Hardware) -> Step:
    config, shape, head = PADDED[name]
    kind = BertForSequenceClassification if head is None else BertForMaskedLM
    model, scaler = kind(config).to(hardware.device), hardware.scaler()
    optimizer = mezzo.optim.AdamW(model.parameters(), lr=2e-5)
    ids = mezzo.randint(config.vocab_size, shape)
    words = ids.where(mezzo.rand(shape) < 0.15, -100)
    labels = mezzo.randint(2, shape[:1]) if head is None else words
    inputs = [x.to(hardware.device) for x in (ids, mezzo.ones_like(ids), mezzo.zeros_like(ids))]
    options = {"labels": labels.to(hardware.device)} | (head or {})

    def step() -> Tensor:
        optimizer.zero_grad()
        with hardware.autocast():
            loss: Tensor = model(*inputs, **options).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        mezzo.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return mezzo.capture(step)


def packed_step(data: Path, tokenizer: str, hardware: Hardware) -> tuple[Step, int]:
    """A step that takes the next batch, and the number of full batches in an epoch."""
    recipe, random = Recipe(), np.random.default_rng(0)
    trainer = BertTrainer(
        BertForSequenceClassification(BASE).to(hardware.device),
        Tokenizer.from_folder(model_folder(tokenizer, TOKENIZER_FILES), recipe.max_length),
        load_labelled_text(data),
        recipe,
        hardware,
    )
    plan = [examples for examples in trainer.plan(random) if len(examples) == recipe.batch_size]
    batches = itertools.cycle(plan)
    return lambda: trainer.train(trainer.batch(next(batches), random)), len(plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*PADDED, "mrpc"])
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", type=Path, default="data/mrpc")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    args = parser.parse_args()
    hardware = Hardware.from_options(args)
    for name in args.names:
        if name == "mrpc":
            step, count = packed_step(args.data, args.tokenizer, hardware)
        else:
            step, count = padded_step(name, hardware), 20
        milliseconds(step, 4 * count)
        runs = [milliseconds(step, count) for _ in range(5)]
        row = {"ms": round(statistics.median(runs), 3), "spread": round(max(runs) / min(runs), 2)}
        print(json.dumps({"workload": name, "precision": args.precision} | row), flush=True)


if __name__ == "__main__":
    main()
