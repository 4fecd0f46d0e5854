"""A pretrained BERT with a head for a task, which keeps what an existing head knows of it."""

import json
from pathlib import Path
from typing import Any, cast

import mezzo
from mezzo._pretrained import CONFIG, describe_loading
from mezzo.datasets.labelled_text import LabelledText
from mezzo.datasets.labels import identity_of
from mezzo.models import BertConfig, BertForSequenceClassification

_HEAD = ("classifier.weight", "classifier.bias")


def has_other_head(folder: Path) -> str | None:
    """The folder's class, if its `classifier` has the right shape and another meaning."""
    kinds = json.loads((folder / CONFIG).read_bytes()).get("architectures") or []
    return next((k for k in kinds if k.endswith(("TokenClassification", "MultipleChoice"))), None)


def _outputs_by_class(task: LabelledText, config: BertConfig) -> dict[int, int]:
    """For each of the task's classes that the head has an output for, which that is."""
    names = [identity_of(name) for name in config.id2label.values()]
    gave_scores = config.problem_type == "regression" or len(names) == 1
    if not task.classes or gave_scores:
        return {0: 0} if not task.classes and len(names) == 1 else {}
    classes = [identity_of(name) for name in task.classes]
    by_name = {i: names.index(name) for i, name in enumerate(classes) if names.count(name) == 1}
    # Labels from 0 are the numbers of the outputs, as in transformers.
    are_numbers = classes == list(range(len(names)))
    return by_name or {i: i for i in range(len(names)) if are_numbers}


def _load(source: Path, **settings: Any) -> tuple[Any, dict[str, list[str]]]:
    model, info = BertForSequenceClassification.from_pretrained(
        source, output_loading_info=True, **settings
    )
    if lost := [
        name for name in info["missing_keys"] if name not in _HEAD and "pooler" not in name
    ]:
        raise ValueError(f"{source} lacks {len(lost)} of the encoder's weights, such as {lost[0]}")
    return model, info


def load_for(task: LabelledText, source: Path, is_resumed: bool) -> BertForSequenceClassification:
    """If the head has just the task's classes, the task takes the head's order and spelling."""
    config, is_usable = BertConfig.from_pretrained(source), not has_other_head(source)
    names = list(config.id2label.values())
    if is_usable and not is_resumed:
        task.adopt_names(names)
    labels = dict(enumerate(task.classes or [task.label_column]))
    kind = "single_label_classification" if task.classes else "regression"
    model, info = _load(source, id2label=labels, problem_type=kind, ignore_mismatched_sizes=True)
    lacks_head = _HEAD[0] in info["missing_keys"] and _HEAD[0] not in info["unexpected_keys"]
    if lacks_head or is_resumed:
        for line in [] if is_resumed else describe_loading(info):
            print(line)
        return cast(BertForSequenceClassification, model)

    trained, info = _load(source)
    outputs = _outputs_by_class(task, config) if is_usable else {}
    with mezzo.no_grad():
        weight, bias = model.classifier.weight, model.classifier.bias
        weight.normal_(0, model.config.initializer_range)
        bias.zero_()
        for number, output in outputs.items():
            weight[number] = trained.classifier.weight[output]
            bias[number] = trained.classifier.bias[output]
    for line in describe_loading(info):
        print(line)
    kept = ", ".join(f"{names[output]!r} as {labels[i]!r}" for i, output in outputs.items())
    print(
        f"The pretrained head has {len(names)} outputs. Kept: {kept[:300] or 'none'}. "
        f"New: {len(labels) - len(outputs)}"
    )
    return cast(BertForSequenceClassification, model)
