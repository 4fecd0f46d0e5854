"""`mezzo train seq2seq`: translation by a recurrent encoder and decoder with attention."""

import argparse
from pathlib import Path
from typing import Any

import mezzo
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.fit import fit
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.cli.train.seq2seq.trainer import (
    LONGEST_SENTENCE,
    Recipe,
    TranslationTrainer,
    Translator,
    fits,
)
from mezzo.datasets.files import DataError
from mezzo.datasets.pairs import Pair, load_pairs
from mezzo.datasets.spelt import spelt_numbers

SMALL = Recipe(32, 64, dropout=0.1, batch_size=64, epochs=4, lr=0.01)
SAMPLES, WIDEST_BEAM = 3, 256


def _beam(text: str) -> int:
    if not 1 <= int(text) <= WIDEST_BEAM:
        raise argparse.ArgumentTypeError(f"must be from 1 to {WIDEST_BEAM}, but is {text}")
    return int(text)


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--beam", type=_beam, metavar="N", help="1 is greedy decoding; default: 5")


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "seq2seq",
        help="a translation model",
        description="Trains a recurrent encoder and decoder with attention, and reports BLEU. "
        "Without --data, a small model learns to put German numbers into English.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with line-aligned files such as train.de and train.en (and val, test), or "
        "with TSV or CSV tables of pairs, or one such table; plain or gzipped UTF-8",
    )
    add("--source", metavar="NAME", help="a language or column; default: the first")
    add("--target", metavar="NAME", help="a language or column; default: the second")
    add_common_options(parser)
    add("--cell", choices=["gru", "lstm"], help="default: gru")
    add("--attention", choices=["dot", "additive"], help="default: dot")
    add("--encoder", choices=["bidirectional", "forward"], help="default: bidirectional")
    for name in ("embedding_size", "hidden_size", "layers", "batch_size", "lr", "dropout"):
        usual, small = getattr(Recipe, name), getattr(SMALL, name)
        add(
            "--" + name.replace("_", "-"),
            type=float if name == "dropout" else positive(type(usual)),
            metavar="N",
            help=f"default: {usual}" + (f", or {small} without --data" if small != usual else ""),
        )
    add_predict_options(parser)
    parser.set_defaults(run=run)


def _without_long_pairs(splits: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
    kept = {name: list(filter(fits, pairs)) for name, pairs in splits.items()}
    if not kept["train"]:
        raise DataError(f"every training pair has a side of more than {LONGEST_SENTENCE} words")
    for name, pairs in splits.items():
        if lost := len(pairs) - len(kept[name]):
            print(f"Leaving out {lost:,} {name} pairs of more than {LONGEST_SENTENCE} words")
    return kept


@in_run_folder("seq2seq")
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    hardware = Hardware.from_options(options)
    recipe = settle(options, Recipe() if options.data else SMALL, hardware)
    if options.data:
        splits = _without_long_pairs(load_pairs(options.data, options.source, options.target))
    elif options.source or options.target:
        raise ValueError("--source and --target choose from --data, which is not given")
    else:
        splits = spelt_numbers()
    trainer = TranslationTrainer(splits, recipe, hardware)
    source, target = map(len, trainer.data["vocabularies"].values())
    print(
        f"{len(splits['train']):,} training pairs, {source:,} source and {target:,} target words; "
        f"{recipe.layers} x {recipe.hidden_size} {recipe.cell.upper()} with {recipe.attention} "
        f"attention in {hardware}"
    )
    fit(trainer, folder, recipe.epochs)
    pairs = (splits["valid"] or splits["train"])[:SAMPLES]
    translations = trainer.translator.translate([text for text, _ in pairs], recipe.beam)
    for (text, reference), translation in zip(pairs, translations, strict=True):
        print(f"\n     source: {text}\n  reference: {reference}\ntranslation: {translation}")


def predict(request: Request) -> None:
    """Translates. An INPUT is a sentence, a file with one on each line, or - (standard input)."""
    run = request.run
    translator = Translator(run.data["vocabularies"], run.options, request.hardware)
    run.restore(translator.model)
    texts = request.texts(keep_empty_lines=True)  # So that the output lines up with the input.
    for line in translator.translate(texts, request.options.beam or run.options.beam):
        print(line)


def to_export(request: Request) -> Portable:
    run = request.run
    vocabularies = run.data["vocabularies"]
    model = run.restore(Translator(vocabularies, run.options, request.hardware).model)
    inputs = {
        side: (mezzo.ones(steps, 2, dtype=mezzo.int64), {0: f"{side}_steps", 1: "batch"})
        for side, steps in {"source": 5, "target": 3}.items()
    }
    return Portable(model, inputs, ["logits"], metadata={"vocabularies": vocabularies})
