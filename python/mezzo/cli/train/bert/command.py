"""`mezzo train bert`: fine-tuning a pretrained BERT to label texts, or pairs of them."""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from mezzo._pretrained import WEIGHT_FILES, model_folder
from mezzo.cli.train.bert.head import load_for
from mezzo.cli.train.bert.prediction import (
    INPUT_FORMAT,
    add_predict_options,
    add_text_option,
    holds_model,
    predict,
    save_input_format,
    text_columns,
    to_export,
)
from mezzo.cli.train.bert.tokenizer import (
    TOKENIZER_FILES,
    Tokenizer,
    read_tokenizer,
    save_tokenizer,
    state_of,
)
from mezzo.cli.train.bert.trainer import BertTrainer, Recipe
from mezzo.cli.train.fit import fit
from mezzo.cli.train.options import Hardware, add_common_options, name_or_folder, positive, settle
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.datasets.labelled_text import LabelledText, load_labelled_text
from mezzo.datasets.labels import LABEL_KINDS
from mezzo.models import BertConfig

__all__ = ["add_command", "add_predict_options", "holds_model", "predict", "to_export"]

DEFAULT_MODEL = "google-bert/bert-base-uncased"
SAVED_MODEL = "model"
# A pair has three special tokens, and should keep a word of each text.
LEAST_LENGTH = 5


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
        type=name_or_folder,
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
    add("--label-kind", choices=LABEL_KINDS, help="default: scores if they have fractions")
    add_common_options(parser)
    add("--batch-size", type=positive(int), metavar="N", help="default: 32")
    add("--lr", type=positive(float), help="default: 2e-5")
    add("--max-length", type=positive(int), metavar="N", help="in tokens; default: 128")
    parser.set_defaults(run=run)


def _load_task(options: argparse.Namespace, saved: dict[str, Any] | None) -> LabelledText:
    """A resumed run reads its labels as it did at first."""
    kind = options.label_kind
    if saved:
        kind = "scores" if saved["config"]["problem_type"] == "regression" else "classes"
    task = load_labelled_text(options.data, text_columns(options), options.label, kind)
    if saved and task.classes:
        task.adopt_names(list(saved["config"]["id2label"].values()))
    return task


def _describe(task: LabelledText, trainer: BertTrainer) -> str:
    kind = "pairs" if len(task.text_columns) == 2 else "texts"
    names = textwrap.shorten(", ".join(map(repr, task.classes)), 120, placeholder=" ...")
    scored = (
        f"that of {task.classes[task.last_class]!r}" if len(task.classes) == 2 else "their mean"
    )
    labels = f"{len(task.classes)} classes ({names}; F1 is {scored})" if task.classes else "scores"
    text = f"{len(task.splits['train'].texts):,} training {kind} with {labels}"
    text += f", from the columns {', '.join(map(repr, [*task.text_columns, task.label_column]))}"
    if shortened := trainer.tokens["train"].shortened:
        text += f"; {shortened:,} cut to {trainer.recipe.max_length} tokens"
    config = trainer.model.config
    return f"{text}; {config.num_hidden_layers} x {config.hidden_size} BERT in {trainer.hardware}"


@in_run_folder("bert", [f"{SAVED_MODEL}/{INPUT_FORMAT}"])
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    if options.data is None:
        raise ValueError("--data is needed: a GLUE task's folder, or your own CSV or TSV")
    hardware = Hardware.from_options(options)
    resumed = folder.saved["data"] if folder.saved else None
    task = _load_task(options, resumed)
    options.model = options.model or DEFAULT_MODEL
    source = model_folder(options.model, [*WEIGHT_FILES, *TOKENIZER_FILES])
    if source.resolve().is_relative_to((folder.path / SAVED_MODEL).resolve()):
        raise ValueError(
            f"the run would replace {source}, which it starts from; choose another --out"
        )

    positions = BertConfig.from_pretrained(source).max_position_embeddings
    recipe = settle(options, Recipe(max_length=min(Recipe.max_length, positions)), hardware)
    if not LEAST_LENGTH <= recipe.max_length <= positions:
        raise ValueError(f"--max-length must be from {LEAST_LENGTH} to the model's {positions}")
    pretrained = read_tokenizer(source)
    tokenizer = Tokenizer(resumed or state_of(pretrained), recipe.max_length)
    model = load_for(task, source, is_resumed=bool(resumed)).to(hardware.device)
    trainer = BertTrainer(model, tokenizer, task, recipe, hardware)
    print(_describe(task, trainer))
    fit(trainer, folder, recipe.epochs)
    (saved := folder.path / SAVED_MODEL).mkdir(exist_ok=True)
    # First, as it marks the folder as a run's.
    save_input_format(saved, task.text_columns, recipe.max_length)
    model.save_pretrained(saved)
    save_tokenizer(pretrained, source, saved)
    print(f"The model is in {saved}, for `mezzo predict` and for transformers")
