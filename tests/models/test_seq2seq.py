import itertools

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close, copy_weights, to_mezzo

START, END = 1, 2
WORDS, EMBEDDING, HIDDEN = 7, 6, 10
SOURCES = torch.tensor([[3, 4, 5, 6, END], [6, END, 0, 0, 0], [5, 5, END, 0, 0]]).t()
TARGETS = torch.tensor([[START, 4, 3, END], [START, 5, END, 0], [START, 6, 6, END]]).t()
KINDS = [("gru", True, "dot"), ("lstm", True, "additive"), ("lstm", False, "dot")]


class Reference(torch.nn.Module):
    """Takes one sentence, with no padding."""

    def __init__(self, cell, bidirectional, attention):
        super().__init__()
        nn, self.directions = torch.nn, 1 + bidirectional
        self.bias = nn.Parameter(torch.randn(WORDS))
        self.source_words, self.target_words = (nn.Embedding(WORDS, EMBEDDING) for _ in range(2))
        layers = getattr(nn, cell.upper())
        self.encoder = layers(EMBEDDING, HIDDEN, 2, bidirectional=bidirectional)
        self.decoder = layers(EMBEDDING, HIDDEN, 2)
        self.remember = nn.Linear(self.directions * HIDDEN, HIDDEN)
        self.combine = nn.Linear(2 * HIDDEN, EMBEDDING)
        if attention == "additive":
            self.key = nn.Linear(HIDDEN, HIDDEN)
            self.query, self.score = (nn.Linear(HIDDEN, n, bias=False) for n in (HIDDEN, 1))

    def forward(self, source, target):
        def join(state):
            return state.unflatten(0, (-1, self.directions)).mean(1)

        outputs, state = self.encoder(self.source_words(source) * EMBEDDING**0.5)
        memory = self.remember(outputs)
        state = tuple(map(join, state)) if isinstance(state, tuple) else join(state)
        queries, _ = self.decoder(self.target_words(target) * EMBEDDING**0.5, state)
        if hasattr(self, "score"):
            scores = self.score((self.query(queries)[:, None] + self.key(memory)).tanh())[..., 0]
        else:
            scores = queries @ memory.t() / HIDDEN**0.5
        features = self.combine(torch.cat((queries, scores.softmax(1) @ memory), 1)).tanh()
        return features @ self.target_words.weight.t() + self.bias

    def log_probability(self, source, words):
        odds = self(source[source > 0], torch.tensor([START, *words[:-1]])).log_softmax(1)
        return odds[range(len(words)), words].sum().item()


def twins(kind, device):
    torch.manual_seed(1)
    reference = Reference(*kind)
    model = mezzo.models.Seq2Seq(WORDS, WORDS, EMBEDDING, HIDDEN, 2, *kind, 0.0, device=device)
    copy_weights(model, reference)
    return model, reference


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_padded_batches_follow_pytorch_on_single_sentences(kind, device):
    model, reference = twins(kind, device)
    source, target = to_mezzo(SOURCES, device), to_mezzo(TARGETS, device)
    logits = model(source, target[:-1]).flatten(0, 1)
    loss = F.cross_entropy(logits, target[1:].flatten(), ignore_index=0, reduction="sum")
    loss.backward()
    expected = sum(
        torch.nn.functional.cross_entropy(
            reference(s[s > 0], t[t > 0][:-1]), t[t > 0][1:], reduction="sum"
        )
        for s, t in zip(SOURCES.t(), TARGETS.t(), strict=True)
    )
    expected.backward()
    assert_close(loss, expected, 1e-4)
    for name, parameter in reference.named_parameters():
        assert_close(model.get_parameter(name).grad, parameter.grad, 1e-3)


def translations(model, device, **options):
    found = model.translate(to_mezzo(SOURCES, device), **options)
    return [[word for word in words if word] for words in found.t().tolist()]


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_greedy_decoding_takes_the_likeliest_word(kind, device):
    model, reference = twins(kind, device)
    for source, found in zip(SOURCES.t(), translations(model, device, max_length=6), strict=True):
        words = []
        while END not in words:
            choices = range(END, WORDS) if len(words) < 5 else [END]
            words += [max(choices, key=lambda w: reference.log_probability(source, [*words, w]))]
        assert found == words


@pytest.mark.parametrize("penalty", [0.0, 1.0, 3.0])
def test_a_beam_that_holds_everything_finds_the_best(penalty, device):
    model, reference = twins(KINDS[1], device)
    options = {"beam_size": 30, "max_length": 3, "length_penalty": penalty}
    words = range(END + 1, WORDS)
    candidates = [[*start, END] for n in range(3) for start in itertools.product(words, repeat=n)]
    for source, found in zip(SOURCES.t(), translations(model, device, **options), strict=True):
        ranks = [reference.log_probability(source, c) / len(c) ** penalty for c in candidates]
        assert found == candidates[ranks.index(max(ranks))]


def test_bad_input_is_named():
    for options, cause in [
        ({"cell": "rnn"}, "cell must be"),
        ({"attention": ""}, "attention must"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mezzo.models.Seq2Seq(**options)
    model, source = twins(KINDS[0], "cpu")[0], to_mezzo(SOURCES, "cpu")
    with pytest.raises(RuntimeError, match="differ in their number of sentences"):
        model(source, source[:, :2])
    with pytest.raises(ValueError, match="beam_size must be from 1"):
        model.translate(source, beam_size=0)
    with pytest.raises(ValueError, match="max_length must be at least 1"):
        model.translate(source, max_length=0)
