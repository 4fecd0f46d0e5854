"""`mezzo train gpt`: a transformer language model, from scratch or from a pretrained one."""

import argparse
import math
from pathlib import Path
from typing import Any

import mezzo
from mezzo._pretrained import WEIGHT_FILES, model_folder
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request, model_type_in
from mezzo.cli.train.bert.tokenizer import TOKENIZER_FILES, read_tokenizer
from mezzo.cli.train.fit import fit
from mezzo.cli.train.gpt.tokens import Subwords, Tokens, Vocabulary, tokens_from
from mezzo.cli.train.gpt.trainer import GptTrainer, Recipe
from mezzo.cli.train.options import (
    Hardware,
    add_common_options,
    name_or_folder,
    positive,
    settle,
)
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.datasets.files import DataError
from mezzo.datasets.text import Corpus, python_manual, read_characters, read_splits, read_words
from mezzo.models import Gpt, read_gpt_options

SAMPLE_LENGTH, TEMPERATURE, HEAD_SIZE = 80, 0.8, 64
SMALL = Recipe(128, 2, 64, dropout=0.1, batch_size=16, lr=3e-3, epochs=5)
_FROM_SCRATCH = ("architecture", "tokens", "hidden_size", "layers", "heads")

Splits = dict[str, list[int]]
Start = tuple[Gpt, Tokens, Splits, Recipe]


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "gpt",
        help="a transformer language model",
        description="Trains a decoder-only transformer on a text, from scratch or from --model. "
        "Without --data, a small one learns Python's manual.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with train, valid and test in its file names, or one file; plain or "
        "gzipped UTF-8",
    )
    add(
        "--model",
        type=name_or_folder,
        metavar="NAME_OR_DIR",
        help="a GPT-2 or a Llama to start from, such as openai-community/gpt2",
    )
    add_common_options(parser)
    add("--architecture", choices=["gpt2", "llama"], help="default: gpt2")
    add("--tokens", choices=["words", "characters"], help="default: words")
    add("--hidden-size", type=positive(int), metavar="N", help="default: 768")
    add("--layers", type=positive(int), metavar="N", help="default: 4")
    add("--heads", type=positive(int), metavar="N", help="default: one for 64 features")
    add("--context", type=positive(int), metavar="N", help="in tokens; default: 256")
    add("--dropout", type=float, metavar="P", help="default: 0.2, or that of --model")
    add("--batch-size", type=positive(int), metavar="N", help="default: 32")
    add("--lr", type=positive(float), help="default: 6e-4, or 5e-5 with --model")
    parser.set_defaults(run=run)


def _from_scratch(options: argparse.Namespace, hardware: Hardware) -> Start:
    recipe = settle(options, Recipe() if options.data else SMALL, hardware)
    options.architecture, options.tokens = options.architecture or "gpt2", options.tokens or "words"
    width = recipe.hidden_size
    options.heads = options.heads or math.gcd(width, max(1, width // HEAD_SIZE))
    read = read_words if options.tokens == "words" else read_characters
    corpus = Corpus.from_words(read_splits(options.data, read)) if options.data else python_manual()
    model = (Gpt.llama if options.architecture == "llama" else Gpt)(
        vocab_size=len(corpus.vocabulary),
        context_size=recipe.context,
        hidden_size=width,
        num_layers=recipe.layers,
        num_heads=options.heads,
        dropout=recipe.dropout,
    )
    return model, Vocabulary(corpus.vocabulary, options.tokens), corpus.splits, recipe


def _from_pretrained(options: argparse.Namespace, hardware: Hardware) -> Start:
    for name in _FROM_SCRATCH:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} cannot be chosen, as --model decides it")
    source = model_folder(options.model, [*WEIGHT_FILES, *TOKENIZER_FILES])
    own = read_gpt_options(str(source))
    context = min(Recipe.context, own["context_size"])
    defaults = Recipe(context=context, dropout=own["dropout"], lr=5e-5, epochs=3)
    recipe = settle(options, defaults, hardware)
    options.hidden_size = options.layers = None
    if recipe.context > own["context_size"]:
        raise ValueError(f"--context must be at most the model's {own['context_size']}")
    tokens = Subwords.of(read_tokenizer(source))
    splits = tokens.read(options.data)
    return Gpt.from_pretrained(source, dropout=recipe.dropout), tokens, splits, recipe


def _continued(model: Gpt, tokens: Tokens, text: str, count: int, **sampling: Any) -> str:
    start = mezzo.tensor([tokens.encode(text)], device=next(model.parameters()).device)
    drawn = model.generate(start, count, banned_token=tokens.banned, **sampling)
    return tokens.continued(text, drawn[0].tolist())


@in_run_folder("gpt")
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    if options.data is None and (options.model or options.tokens == "characters"):
        raise ValueError("--data is needed: a text file, or a folder with one for training")
    hardware = Hardware.from_options(options)
    start = _from_pretrained if options.model else _from_scratch
    model, tokens, splits, recipe = start(options, hardware)
    if len(splits["train"]) < 2:
        raise DataError("the training text is too short: it needs at least two tokens")
    trainer = GptTrainer(model.to(hardware.device), tokens, splits, recipe, hardware)
    print(
        f"{len(splits['train']):,} training tokens, of {model.vocab_size:,} kinds; "
        f"{model.num_layers} x {model.hidden_size} GPT in {hardware}"
    )
    fit(trainer, folder, recipe.epochs)
    print(f"\nSample:\n{_continued(model, tokens, '', SAMPLE_LENGTH, temperature=TEMPERATURE)}")


def holds_model(folder: Path) -> bool:
    return model_type_in(folder) in ("gpt2", "llama")


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tokens", type=positive(int), default=SAMPLE_LENGTH, metavar="N", help="default: 80")
    add(
        "--temperature",
        type=float,
        default=TEMPERATURE,
        metavar="T",
        help="lower values favour likelier tokens, and 0 takes the likeliest; default: 0.8",
    )
    add("--top-k", type=positive(int), metavar="N", help="draw only among the N likeliest tokens")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def _restore(request: Request) -> tuple[Tokens, Gpt]:
    if request.checkpoint is None:
        return Subwords.of(read_tokenizer(request.folder)), Gpt.from_pretrained(request.folder)
    run = request.run
    return tokens_from(run.data), run.restore(Gpt(**run.data["model"]))


def to_export(request: Request) -> Portable:
    _, model = _restore(request)
    data = request.run.data if request.checkpoint else {}
    metadata = {key: data[key] for key in data.keys() & {"vocabulary", "tokenizer"}}
    example = mezzo.zeros(2, min(model.context_size, 6), dtype=mezzo.int64)
    inputs = {"tokens": (example, {0: "batch", 1: "length"})}
    return Portable(model, inputs, ["logits"], metadata=metadata)


def predict(request: Request) -> None:
    """Continues text. An INPUT is a text, a file with one on each line, or - (standard input)."""
    options, texts = request.options, request.texts()
    tokens, model = _restore(request)
    model.to(request.hardware.device)
    mezzo.manual_seed(options.seed)
    sampling = {"temperature": options.temperature, "top_k": options.top_k}
    for text in texts:
        with request.hardware.autocast():
            print(_continued(model, tokens, text, options.tokens, **sampling))
