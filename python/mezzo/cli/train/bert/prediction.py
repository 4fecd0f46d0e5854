"""`mezzo predict` and `mezzo export` for a BERT that labels texts."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
from mezzo._pretrained import CONFIG
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.bert.head import has_other_head
from mezzo.cli.train.bert.tokenizer import Tokenizer, read_tokenizer, state_of
from mezzo.cli.train.bert.trainer import EVALUATION_BATCH, logits_of
from mezzo.cli.train.trainer import in_batches
from mezzo.datasets.labelled_text import Texts, find_text_columns, read_text_table, texts_of
from mezzo.datasets.tables import is_table
from mezzo.models import BertConfig, BertForSequenceClassification

INPUT_FORMAT, FORMAT_VERSION = "mezzo_inputs.json", 1


def save_input_format(folder: Path, columns: list[str], max_length: int) -> None:
    """What a model was trained on, which the files of transformers do not say."""
    contents = {"version": FORMAT_VERSION, "text_columns": columns, "max_length": max_length}
    (folder / INPUT_FORMAT).write_text(json.dumps(contents) + "\n")


def _read_input_format(folder: Path) -> tuple[list[str], int | None]:
    path = folder / INPUT_FORMAT
    if not path.exists():
        return [], None
    try:
        contents = json.loads(path.read_bytes())
        if contents["version"] <= FORMAT_VERSION:
            return list(contents["text_columns"]), int(contents["max_length"])
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{path} is from a later version of Mezzo")


def holds_model(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def add_text_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        action="append",
        metavar="COLUMN",
        help="the column of the text; give it twice for pairs; default: GLUE's, or 'text'",
    )


def text_columns(options: argparse.Namespace) -> list[str]:
    if len(columns := options.text or []) > 2:
        raise ValueError("--text can be given once, or twice for pairs")
    return columns


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    add_text_option(parser)
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="take the texts two at a time; the default for a model that Mezzo trained on pairs",
    )


def _restore(request: Request) -> tuple[BertForSequenceClassification, Tokenizer, list[str]]:
    """The model, its tokenizer, and the columns that it was trained on if they are known."""
    if request.checkpoint is not None:
        run = request.run
        model = run.restore(BertForSequenceClassification(BertConfig(**run.data["config"])))
        tokenizer = Tokenizer(run.data, run.options.max_length)
        return model, tokenizer, run.data["text_columns"]
    model, info = BertForSequenceClassification.from_pretrained(
        request.folder, output_loading_info=True
    )
    if missing := info["missing_keys"]:
        problem = f"is no trained classifier, as it lacks {missing[0]}"
        raise ValueError(f"{request.folder} {problem}; fine-tune it with `mezzo train bert`")
    if kind := has_other_head(request.folder):
        raise ValueError(f"{request.folder} is a {kind}, whose head does not label whole texts")
    columns, max_length = _read_input_format(request.folder)
    pretrained = read_tokenizer(request.folder)
    longest = min(model.config.max_position_embeddings, int(pretrained.model_max_length))
    return model, Tokenizer(state_of(pretrained), max_length or longest), columns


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
        return [t for path in tables for t in _table_texts(path, text_columns(options), trained)]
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
    tokens = tokenizer(texts).checked(model.config)
    if tokens.shortened:
        print(
            f"mezzo: {tokens.shortened:,} of the texts were too long, and were cut", file=sys.stderr
        )
    for part in in_batches(range(len(texts)), EVALUATION_BATCH):
        for i, logits in zip(part, logits_of(model, tokens, part, request.hardware), strict=True):
            print(
                _verdict(logits, model.config), *(" ".join(t.split()) for t in texts[i]), sep="\t"
            )


def to_export(request: Request) -> Portable:
    model, _, _ = _restore(request)
    ones, axes = mezzo.ones(2, 6, dtype=mezzo.int64), {0: "batch", 1: "length"}
    examples = {"input_ids": ones, "attention_mask": ones, "token_type_ids": 0 * ones}
    inputs = {name: (x, axes) for name, x in examples.items()}
    return Portable(
        model, inputs, ["logits"], metadata={"labels": [*model.config.id2label.values()]}
    )
