"""`mezzo train bert`: fine-tuning a pretrained BERT to label texts, or pairs of them."""

import argparse
import os
import textwrap
from pathlib import Path
from typing import Any, cast

from mezzo._pretrained import WEIGHT_FILES, describe_loading, model_folder
from mezzo.cli.train.bert.prediction import (
    add_predict_options,
    add_text_option,
    holds_model,
    predict,
    save_input_format,
    text_columns,
)
from mezzo.cli.train.bert.tokenizer import TOKENIZER_FILES, Tokenizer, copy_tokenizer
from mezzo.cli.train.bert.trainer import BertTrainer, Recipe
from mezzo.cli.train.fit import fit
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.run_folder import RunFolder
from mezzo.datasets.labelled_text import LabelledText, load_labelled_text
from mezzo.models import BertConfig, BertForSequenceClassification

__all__ = ["add_command", "add_predict_options", "holds_model", "predict"]

DEFAULT_MODEL = "google-bert/bert-base-uncased"
SAVED_MODEL = "model"
# A pair has three special tokens, and should keep a word of each text.
LEAST_LENGTH = 5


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
    add_text_option(parser)
    add("--label", metavar="COLUMN", help="the column of the label; default: GLUE's, or 'label'")
    add_common_options(parser)
    add("--batch-size", type=positive(int), metavar="N", help="default: 32")
    add("--lr", type=positive(float), help="default: 2e-5")
    add("--max-length", type=positive(int), metavar="N", help="in tokens; default: 128")
    parser.set_defaults(run=run)


def _load_model(source: Path, task: LabelledText) -> BertForSequenceClassification:
    model, info = BertForSequenceClassification.from_pretrained(
        source,
        id2label=dict(enumerate(task.classes or [task.label_column])),
        problem_type="single_label_classification" if task.classes else "regression",
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    for line in describe_loading(info):
        print(line)
    return cast(BertForSequenceClassification, model)


def _describe(task: LabelledText, trainer: BertTrainer) -> str:
    kind = "pairs" if len(task.text_columns) == 2 else "texts"
    names = textwrap.shorten(", ".join(map(repr, task.classes)), 120, placeholder=" ...")
    scored = "F1 is that of the second" if len(task.classes) == 2 else "F1 is their mean"
    labels = f"{len(task.classes)} classes ({names}; {scored})" if task.classes else "scores"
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
    task = load_labelled_text(options.data, text_columns(options), options.label)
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
    save_input_format(saved, task.text_columns, recipe.max_length)
    print(f"The model is in {saved}, for `mezzo predict` and for transformers")
