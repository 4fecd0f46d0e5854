"""`mezzo train lstm`: a word-level language model."""

import argparse
import dataclasses
import time
import zlib
from array import array
from pathlib import Path
from typing import Any

import mezzo
from mezzo.cli.lstm_trainer import Recipe, Streams, Trainer
from mezzo.cli.run_folder import RunFolder
from mezzo.cli.training import Hardware, add_common_options, positive
from mezzo.datasets.text import Corpus, DataError, load_corpus, python_manual

EVALUATION_BATCH = 10
RECIPE_OPTIONS = ("hidden_size", "layers", "dropout", "batch_size", "lr")
SMALL = Recipe(128, 1, 0.2, epochs=5, optimizer="adamw", lr=0.01, steady_epochs=3, decay=2)


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "lstm",
        help="an LSTM language model",
        description="Trains a word-level LSTM language model. With --data, the recipe is the "
        "medium one of Zaremba et al. (2014); without, a small model learns Python's manual.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with train, valid and test in its file names, or one file; plain or "
        "gzipped UTF-8, one sentence a line",
    )
    add_common_options(parser)
    add(
        "--hidden-size", type=positive(int), metavar="N", help="default: 650, or 128 without --data"
    )
    add("--layers", type=positive(int), metavar="N", help="default: 2, or 1 without --data")
    add("--dropout", type=float, metavar="P", help="default: 0.5, or 0.2 without --data")
    add("--batch-size", type=positive(int), metavar="N", help="default: 20")
    add("--lr", type=positive(float), help="default: 1 for SGD, or 0.01 for AdamW without --data")
    parser.set_defaults(run=run)


def _recipe_for(options: argparse.Namespace) -> Recipe:
    recipe = Recipe() if options.data else SMALL

    given = {name: getattr(options, name) for name in RECIPE_OPTIONS}
    return dataclasses.replace(recipe, **{k: v for k, v in given.items() if v is not None})


def _streams_of(corpus: Corpus, recipe: Recipe, device: str) -> dict[str, Streams]:
    if len(corpus.splits["train"]) < 2:
        raise DataError("the training text is too short: it needs at least two words")
    return {
        name: Streams(
            words, recipe.batch_size if name == "train" else EVALUATION_BATCH, recipe.window, device
        )
        for name, words in corpus.splits.items()
        if len(words) >= 2
    }


def _settle(options: argparse.Namespace, recipe: Recipe, hardware: Hardware) -> None:
    """Writes defaults into the options, so that a checkpoint does not depend on today's."""
    vars(options).update({name: getattr(recipe, name) for name in RECIPE_OPTIONS})
    options.precision, options.seed = hardware.precision, options.seed or 0


def run(options: argparse.Namespace) -> None:
    folder = RunFolder(options, "lstm")
    hardware, recipe = Hardware.from_options(options), _recipe_for(options)
    _settle(options, recipe, hardware)
    corpus = load_corpus(options.data) if options.data else python_manual()
    texts = _streams_of(corpus, recipe, hardware.device)
    mezzo.manual_seed(options.seed)
    trainer = Trainer(len(corpus.vocabulary), recipe, hardware)

    data = {
        "vocabulary": corpus.vocabulary,
        "checksum": zlib.crc32(array("q", corpus.splits["train"])),
    }
    if folder.saved:
        if folder.saved["data"] != data:
            raise DataError("the training text is not the one that the checkpoint was trained on")
        trainer.load_state_dict(folder.saved)

    per_epoch = len(texts["train"])
    total = (options.epochs or recipe.epochs) * per_epoch
    if options.steps:
        total = min(options.steps, total) if options.epochs else options.steps
    print(
        f"{len(corpus.splits['train']):,} training words, {len(corpus.vocabulary):,} distinct; "
        f"{recipe.layers} x {recipe.hidden_size} LSTM in {hardware.precision} on {hardware.device}"
    )

    results: dict[str, float] = {}
    start = time.monotonic()
    with folder.open(total) as log:

        def evaluate(split: str, label: str) -> None:
            if split not in texts:
                return
            # A trial of a few steps should not spend longer on evaluation than on training.
            windows = total if total < per_epoch else len(texts[split])
            part = f" (first {windows} batches)" if windows < len(texts[split]) else ""
            value = results[f"{split}_perplexity"] = trainer.perplexity(texts[split], windows)
            log.say(f"{label} perplexity {value:.2f}{part}")

        for done in folder.steps(total, log, lambda: trainer.state_dict() | {"data": data}):
            epoch, position = divmod(done, per_epoch)
            if epoch > 0 and position == 0:
                evaluate("valid", f"epoch {epoch}: validation")
            log.add(trainer.train(texts["train"], epoch + 1, position))
        evaluate("valid", "validation")
        evaluate("test", "test")
        results |= {"steps": folder.steps_done, "skipped_steps": trainer.scaler.skipped_steps()}
        log.summarise(results | {"seconds": round(time.monotonic() - start, 1)})
    print(f"\nSample:\n{trainer.sample(corpus.vocabulary)}\n\nResults are in {folder.path}")
