"""Tiny BERTs that transformers makes at random, and the published ones where they can be had."""

import pytest
import torch
import transformers

from mezzo._pretrained import WEIGHT_FILES, model_folder
from mezzo.cli.train.bert.tokenizer import TOKENIZER_FILES
from tests.support import to_torch

WORDS = ["good", "bad", "fine", "film", "plot", "the", "was", "very", "and", ",", '"']
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
TINY = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "max_position_embeddings": 48,
    "initializer_range": 0.15,
}


def tiny(folder, kind="BertModel", **settings):
    """Saves a model in which no parameter keeps a telling initial value, and returns it."""
    model = getattr(transformers, kind)(transformers.BertConfig(**TINY | settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return model


def published(name):
    try:
        return model_folder(name, [*WEIGHT_FILES, *TOKENIZER_FILES])
    except OSError as error:
        pytest.skip(str(error))


def uneven_batch(lengths=(11, 3, 7)):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {
        "input_ids": torch.randint(1, len(VOCABULARY), mask.shape) * mask,
        "attention_mask": mask.long(),
        "token_type_ids": torch.randint(2, mask.shape) * mask,
    }


def word_labels(batch):
    chosen = (torch.rand(batch["input_ids"].shape) < 0.4) & batch["attention_mask"].bool()
    return batch["input_ids"].where(chosen, -100)


def assert_same_gradients(model, reference, tolerance=1e-3):
    """Each within a share of its norm. That of a key's bias is 0 in theory, and only noise."""
    ours, theirs = dict(model.named_parameters()), dict(reference.named_parameters())
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        if not name.endswith("key.bias"):
            error = (to_torch(ours[name].grad) - expected.grad).norm()
            assert error <= tolerance * expected.grad.norm(), name
