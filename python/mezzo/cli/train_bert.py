"""`mezzo train bert`: fine-tuning a pretrained BERT to label texts, or pairs of them."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mezzo._pretrained import CONFIG, WEIGHT_FILES, describe_loading, model_folder
from mezzo.cli.bert_tokenizer import TOKENIZER_FILES, Tokenizer, copy_tokenizer
from mezzo.cli.bert_trainer import EVALUATION_BATCH, BertTrainer, Recipe, logits_of
from mezzo.cli.fit import fit
from mezzo.cli.predict import Request
from mezzo.cli.run_folder import RunFolder
from mezzo.cli.trainer import in_batches
from mezzo.cli.training import Hardware, add_common_options, positive, settle
from mezzo.datasets.labelled_text import (
    LabelledText,
    Texts,
    find_text_columns,
    load_labelled_text,
    read_text_table,
    texts_of,
)
from mezzo.datasets.tables import is_table
from mezzo.models import BertConfig, BertForSequenceClassification

DEFAULT_MODEL = "google-bert/bert-base-uncased"
SAVED_MODEL = "model"
# A pair has three special tokens, and should keep a word of each text.
LEAST_LENGTH = 5


def _add_text_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        action="append",
        metavar="COLUMN",
        help="the column of the text; give it twice for pairs; default: GLUE's, or 'text'",
    )


def _name_or_folder(given: str) -> str:
    """A folder is remembered in full, so that a run can be resumed from anywhere."""
    return str(Path(given).resolve()) if os.path.isdir(given) else given  # noqa: PTH112


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "bert",
        help="fine-tune a BERT to label texts",
        description="Fine-tunes a pretrained BERT to label texts, or pairs of them. Labels that "
        "are numbers with fractions are learnt as scores.",
    )
    add = parser.add_argument
    add(
        "--model",
        type=_name_or_folder,
        metavar="NAME_OR_DIR",
        help=f"a folder, or a name on the Hugging Face Hub; default: {DEFAULT_MODEL}",
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="a GLUE task, a folder with train, valid and test in its file names, or one file; "
        "CSV or TSV with a header, plain or gzipped UTF-8",
    )
    _add_text_option(parser)
    add("--label", metavar="COLUMN", help="the column of the label; default: GLUE's, or 'label'")
    add_common_options(parser)
    add("--batch-size", type=positive(int), metavar="N", help="default: 32")
    add("--lr", type=positive(float), help="default: 2e-5")
    add("--max-length", type=positive(int), metavar="N", help="in tokens; default: 128")
    parser.set_defaults(run=run)


def _text_columns(options: argparse.Namespace) -> list[str]:
    if len(columns := options.text or []) > 2:
        raise ValueError("--text can be given once, or twice for pairs")
    return columns


def _load_model(source: Path, task: LabelledText) -> BertForSequenceClassification:
    model: BertForSequenceClassification
    model, info = BertForSequenceClassification.from_pretrained(
        source,
        id2label=dict(enumerate(task.classes or [task.label_column])),
        problem_type="single_label_classification" if task.classes else "regression",
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    for line in describe_loading(info):
        print(line)
    return model


def _describe(task: LabelledText, trainer: BertTrainer) -> str:
    kind = "pairs" if len(task.text_columns) == 2 else "texts"
    labels = f"{len(task.classes)} classes" if task.classes else "scores"
    if len(task.classes) == 2:
        labels += f" (F1 is that of '{task.classes[1]}')"
    text = f"{len(task.splits['train'].texts):,} training {kind} with {labels}"
    if shortened := trainer.tokens["train"].shortened:
        text += f"; {shortened:,} cut to {trainer.recipe.max_length} tokens"
    config = trainer.model.config
    return f"{text}; {config.num_hidden_layers} x {config.hidden_size} BERT in {trainer.hardware}"


def run(options: argparse.Namespace) -> None:
    folder = RunFolder(options, "bert", outputs=[SAVED_MODEL])
    if options.data is None:
        raise ValueError("--data is needed: a GLUE task's folder, or your own CSV or TSV")
    hardware = Hardware.from_options(options)
    task = load_labelled_text(options.data, _text_columns(options), options.label)
    options.model = options.model or DEFAULT_MODEL
    source = model_folder(options.model, [*WEIGHT_FILES, *TOKENIZER_FILES])
    saved = folder.path / SAVED_MODEL
    if source.resolve() == saved.resolve():
        raise ValueError(
            f"the run would replace {source}, which it starts from; choose another --out"
        )

    positions = BertConfig.from_pretrained(source).max_position_embeddings
    recipe = settle(options, Recipe(max_length=min(Recipe.max_length, positions)), hardware)
    if not LEAST_LENGTH <= recipe.max_length <= positions:
        raise ValueError(f"--max-length must be from {LEAST_LENGTH} to the model's {positions}")
    tokenizer = Tokenizer.from_folder(source, recipe.max_length)
    model = _load_model(source, task).to(hardware.device)
    trainer = BertTrainer(model, tokenizer, task, recipe, hardware)
    print(_describe(task, trainer))
    fit(trainer, folder, recipe.epochs)
    model.save_pretrained(saved)
    copy_tokenizer(source, saved)
    print(f"The model is in {saved}, for `mezzo predict` and for transformers")


def holds_model(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    _add_text_option(parser)
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="take the texts two at a time; the default for a run that was trained on pairs",
    )


def _restore(request: Request) -> tuple[BertForSequenceClassification, Tokenizer, list[str]]:
    """The model, its tokenizer, and the columns that it was trained on if they are known."""
    if request.checkpoint is not None:
        run = request.run
        model = run.restore(BertForSequenceClassification(BertConfig(**run.data["config"])))
        tokenizer = Tokenizer.from_json(run.data["tokenizer"], run.options.max_length)
        return model, tokenizer, run.data["text_columns"]
    model, info = BertForSequenceClassification.from_pretrained(
        request.folder, output_loading_info=True
    )
    if missing := info["missing_keys"]:
        problem = f"is no trained classifier, as it lacks {missing[0]}"
        raise ValueError(f"{request.folder} {problem}; fine-tune it with `mezzo train bert`")
    return model, Tokenizer.from_folder(request.folder, model.config.max_position_embeddings), []


def _table_texts(path: Path, given: list[str], trained: list[str]) -> list[Texts]:
    table = read_text_table(path, given or trained)
    columns = given or (trained if all(map(table.has, trained)) else []) or find_text_columns(table)
    if trained and len(columns) != len(trained):
        raise ValueError(f"{path}: the model was trained on {trained}, but these are {columns}")
    return texts_of(table, columns)


def _inputs_of(request: Request, trained: list[str]) -> list[Texts]:
    options = request.options
    paths = [Path(given) for given in options.inputs]
    if tables := [path for path in paths if is_table(path)]:
        if tables != paths:
            raise ValueError("give either tables or texts, not both")
        return [t for path in tables for t in _table_texts(path, _text_columns(options), trained)]
    if options.text:
        raise ValueError("--text names a column, but no input is a .csv or .tsv file")
    texts = [text for text in request.texts() if text.strip()]
    if not (options.pairs or len(trained) == 2):
        return [(text,) for text in texts]
    if all(text.count("\t") == 1 for text in texts):
        return [tuple(text.split("\t")) for text in texts]
    if len(texts) % 2 or any("\t" in text for text in texts):
        raise ValueError(
            "the model labels pairs: give texts two at a time, or one tab in each line"
        )
    return list(zip(texts[::2], texts[1::2], strict=True))


def _verdict(logits: Any, config: BertConfig) -> str:
    if config.num_labels == 1 or config.problem_type == "regression":
        return "\t".join(f"{score:.4f}" for score in logits)
    if config.problem_type == "multi_label_classification":
        return ",".join(name for number, name in config.id2label.items() if logits[number] > 0)
    name = " ".join(config.id2label[int(logits.argmax())].split())
    return f"{name}\t{1 / np.exp(logits - logits.max()).sum():.4f}"


def predict(request: Request) -> None:
    """Prints the label of each text, its probability, and the text, with tabs between them. An
    INPUT is a text, a file with one on each line, - (standard input), or a .csv or .tsv table."""
    model, tokenizer, trained = _restore(request)
    texts = _inputs_of(request, trained)
    if not texts:
        raise ValueError("the input has no text")
    model.to(request.hardware.device)
    tokens = tokenizer(texts)
    if tokens.shortened:
        print(
            f"mezzo: {tokens.shortened:,} of the texts were too long, and were cut", file=sys.stderr
        )
    for part in in_batches(range(len(texts)), EVALUATION_BATCH):
        for i, logits in zip(part, logits_of(model, tokens, part, request.hardware), strict=True):
            print(
                _verdict(logits, model.config), *(" ".join(t.split()) for t in texts[i]), sep="\t"
            )
