import subprocess
from pydoc_data.topics import topics

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close, built_program, copy_weights, to_mezzo


class Reference(torch.nn.Module):
    def __init__(self, vocab, width):
        super().__init__()
        self.word, self.lstm = torch.nn.Embedding(vocab, width), torch.nn.LSTM(width, width, 2)
        self.out = torch.nn.Linear(width, vocab)

    def forward(self, words, state):
        hidden, state = self.lstm(self.word(words), state)
        return self.out(hidden), state


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(mezzo.float32, 1e-5), (mezzo.float16, 1e-3), (mezzo.bfloat16, 8e-3)],
    ids=str,
)
def test_training_follows_pytorch(dtype, tolerance, device):
    reference, model = Reference(50, 26), mezzo.models.LstmLm(50, 26, dropout=0, device=device)
    copy_weights(model, reference)
    batches = torch.randint(10, (10, 8, 4))

    def losses(t, net, cross_entropy, place, autocast):
        optimizer, state, seen = t.optim.SGD(net.parameters(), lr=1, momentum=0.5), None, []
        for words in map(place, batches):
            optimizer.zero_grad()
            with autocast:
                logits, state = net(words[:-1], state and tuple(x.detach() for x in state))
                seen.append(cross_entropy(logits.flatten(0, 1), words[1:].flatten()))
            seen[-1].backward()
            t.nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimizer.step()
        return t.stack(seen)

    expected = losses(
        torch, reference, torch.nn.functional.cross_entropy, torch.clone, torch.enable_grad()
    )
    actual = losses(
        mezzo, model, F.cross_entropy, lambda x: to_mezzo(x, device), mezzo.autocast(device, dtype)
    )
    assert expected[-1] < 0.7 * expected[0]
    assert_close(actual, expected, tolerance)


def test_the_cpp_example_learns(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text(topics["execmodel"], encoding="utf-8")
    output = subprocess.run(
        [built_program("train_lstm"), text, "200"], capture_output=True, text=True, check=True
    )
    losses = [float(line.split()[-1]) for line in output.stdout.splitlines()]
    assert losses[-1] < 0.8 * losses[0]
