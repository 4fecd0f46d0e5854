"""`from_pretrained` and `save_pretrained`: finding a BERT by name, and saying what did not fit."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mezzo import _C
from mezzo._C.models import BertConfig
from mezzo._optional import require
from mezzo._support import warn

CONFIG = "config.json"
WEIGHT_FILES = (CONFIG, "model.safetensors", "model-*.safetensors", "model.safetensors.index.json")
_TORCH_FILES = ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json")

Source = str | os.PathLike[str]


def model_folder(source: Source, files: Sequence[str], revision: str | None = None) -> Path:
    """A folder as it is, or the cached `files` of a model on the Hugging Face Hub.

    If safetensors weights are wanted and the model has none, PyTorch's are fetched.
    """
    path = Path(source)
    if path.is_dir():
        if revision is not None:
            raise ValueError(f"{path} is a folder, which has no revision")
        return path
    if path.exists():
        raise ValueError(f"{path} is a file; give the folder that holds {CONFIG}")
    if not isinstance(source, str) or source.startswith((".", "/", "~")) or source.count("/") > 1:
        raise FileNotFoundError(f"the model folder {path} does not exist")
    hub = require("huggingface_hub", "downloading a model by name")
    try:
        folder = Path(hub.snapshot_download(source, revision=revision, allow_patterns=list(files)))
        if "model.safetensors" in files and not any(folder.glob("model.safetensors*")):
            hub.snapshot_download(source, revision=folder.name, allow_patterns=list(_TORCH_FILES))
        return folder
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise OSError(f"{source} is no folder, and could not be downloaded: {reason}") from error


def _listed(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def describe_loading(info: dict[str, list[str]]) -> list[str]:
    """A line for each kind of weight that was not loaded."""
    words = {"missing_keys": "missing, so left random", "unexpected_keys": "not used"}
    return [f"weights {what}: {_listed(info[key])}" for key, what in words.items() if info[key]]


def _config_from_pretrained(
    source: Source, *, revision: str | None = None, **settings: Any
) -> BertConfig:
    """The settings in a folder, or of a model on the Hugging Face Hub, with any changes."""
    return BertConfig._read(str(model_folder(source, [CONFIG], revision))).replace(**settings)


def from_pretrained(
    cls: Any,
    /,
    source: Source,
    *,
    config: BertConfig | None = None,
    revision: str | None = None,
    ignore_mismatched_sizes: bool = False,
    output_loading_info: bool = False,
    **settings: Any,
) -> Any:
    """Loads a folder, or a model on the Hugging Face Hub, in float32 and in eval mode.

    `settings`, such as `num_labels`, replace those of its configuration. Weights that are missing
    or unused give a warning, or with `output_loading_info` are returned after the model.
    """
    folder = str(model_folder(source, WEIGHT_FILES, revision))
    own = {k: settings.pop(k) for k in ["add_pooling_layer"] if k in settings}
    model = cls((config or BertConfig._read(folder)).replace(**settings), **own).eval()
    missing, unexpected = _C.load_bert_weights(_C.nn.View(model), folder, ignore_mismatched_sizes)
    info = {"missing_keys": missing, "unexpected_keys": unexpected}
    if output_loading_info:
        return model, info
    if lines := describe_loading(info):
        warn(f"{cls.__name__} from {source}: {'; '.join(lines)}")
    return model


def save_pretrained(self: Any, folder: Source) -> None:
    """Writes config.json and model.safetensors, as transformers reads them."""
    _C.save_bert(_C.nn.View(self), self.config, self._cpp_class.__name__, os.fspath(folder))


_class: Any = BertConfig
_class.from_pretrained = staticmethod(_config_from_pretrained)
