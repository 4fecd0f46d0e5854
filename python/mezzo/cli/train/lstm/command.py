"""`mezzo train lstm`: a word-level language model."""

import argparse
import re
import textwrap
from pathlib import Path
from typing import Any

import mezzo
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.fit import fit
from mezzo.cli.train.lstm.bucket_trainer import LONGEST_SENTENCE, BucketTrainer
from mezzo.cli.train.lstm.trainer import Recipe, StreamTrainer, continuation
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.datasets.files import DataError
from mezzo.datasets.text import END, load_corpus, python_manual, words_among

SAMPLE_LENGTH, TEMPERATURE = 80, 0.8
SMALL = Recipe(128, 1, 0.2, epochs=5, optimizer="adamw", lr=0.01, steady_epochs=3, decay=2)


def _lengths(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(
        part.isdecimal() and 0 < int(part) <= LONGEST_SENTENCE for part in parts
    ):
        raise argparse.ArgumentTypeError(
            f"must be lengths from 1 to {LONGEST_SENTENCE}, with commas between them, but is {text}"
        )
    return sorted({int(part) for part in parts})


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
    add(
        "--buckets",
        type=_lengths,
        metavar="N,N...",
        help="train on whole sentences, padded to these lengths, such as 10,20,30,40,50,60",
    )
    parser.set_defaults(run=run)


def _as_paragraphs(words: list[str]) -> str:
    paragraphs = re.sub(r" (?=[.,:;)])|(?<=\() ", "", " ".join(words)).split(END)
    return "\n".join(textwrap.fill(p.strip(), 96) for p in paragraphs if p.strip())


@in_run_folder("lstm")
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    hardware = Hardware.from_options(options)
    recipe = settle(options, Recipe() if options.data else SMALL, hardware)
    corpus = load_corpus(options.data) if options.data else python_manual()
    if len(corpus.splits["train"]) < 2:
        raise DataError("the training text is too short: it needs at least two words")
    trainer = (
        BucketTrainer(corpus, recipe, hardware, options.buckets)
        if options.buckets
        else StreamTrainer(corpus, recipe, hardware)
    )
    print(
        f"{len(corpus.splits['train']):,} training words, {len(corpus.vocabulary):,} distinct; "
        f"{recipe.layers} x {recipe.hidden_size} LSTM in {hardware}"
    )
    fit(trainer, folder, recipe.epochs)
    sample = continuation(trainer.model, corpus.vocabulary, [], SAMPLE_LENGTH, TEMPERATURE)
    print(f"\nSample:\n{_as_paragraphs(sample)}")


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--words", type=positive(int), default=SAMPLE_LENGTH, metavar="N", help="default: 80")
    add(
        "--temperature",
        type=positive(float),
        default=TEMPERATURE,
        metavar="T",
        help="lower values favour likelier words; default: 0.8",
    )
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def predict(request: Request) -> None:
    """Continues text. An INPUT is a text, a file with one on each line, or - (standard input)."""
    run, options = request.run, request.options
    vocabulary = run.data["vocabulary"]
    sizes = len(vocabulary), run.options.hidden_size, run.options.layers
    model = run.restore(mezzo.models.LstmLm(*sizes, 0.0, device=request.hardware.device))
    mezzo.manual_seed(options.seed)
    known = set(vocabulary)
    for text in request.texts():
        with request.hardware.autocast():
            start = words_among(known, text)
            words = continuation(model, vocabulary, start, options.words, options.temperature)
        print(_as_paragraphs([*text.split(), *words]))


def to_export(request: Request) -> Portable:
    run = request.run
    vocabulary, width, layers = run.data["vocabulary"], run.options.hidden_size, run.options.layers
    model = run.restore(mezzo.models.LstmLm(len(vocabulary), width, layers, 0.0))
    state = mezzo.zeros(layers, 2, width), {1: "batch"}
    words = mezzo.zeros(3, 2, dtype=mezzo.int64), {0: "steps", 1: "batch"}
    return Portable(
        model,
        {"words": words, "hidden": state, "cell": state},
        ["logits", "next_hidden", "next_cell"],
        lambda words, *state: model(words, state),
        {"vocabulary": vocabulary},
    )
