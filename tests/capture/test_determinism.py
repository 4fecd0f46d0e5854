"""With deterministic algorithms, the same seed gives the same bits."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close


@pytest.fixture(autouse=True)
def deterministic():
    mezzo.use_deterministic_algorithms(True)
    assert mezzo.are_deterministic_algorithms_enabled()
    yield
    mezzo.use_deterministic_algorithms(False)


class Mixture(nn.Module):
    """Has each kind of gradient that is commonly summed in no fixed order."""

    def __init__(self):
        super().__init__()
        self.words, self.conv = nn.Embedding(5, 16), nn.Conv2d(16, 16, 3, padding=1)
        self.gru, self.out = nn.GRU(16, 64, batch_first=True), nn.Linear(64, 5)

    def forward(self, ids):
        x = self.conv(F.dropout(self.words(ids), 0.1).movedim(-1, 1))
        x = F.avg_pool2d(F.max_pool2d(x, 3, 1), 3, 2)
        x = F.interpolate(x, size=(8, 8), mode="bilinear").flatten(2).transpose(1, 2)
        x = self.gru(x)[0][:, None]
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)[:, 0]
        return F.cross_entropy(self.out(x[:, ids[0, 0] * 9]).flatten(0, 1), ids[:, 0].flatten())


@pytest.mark.parametrize("captured", [False, True])
def test_training_repeats_bit_for_bit(captured, device):
    def train():
        mezzo.manual_seed(3)
        model = Mixture().to(device)
        optimizer = mezzo.optim.Adam(model.parameters())

        def step(ids):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.bfloat16):
                loss = model(ids)
            loss.backward()
            optimizer.step()

        step = mezzo.capture(step) if captured else step
        for _ in range(5):
            step(mezzo.randint(5, (4 if device == "cpu" else 64, 24, 24), device=device))
        return mezzo.cat([p.detach().flatten() for p in model.parameters()])

    assert mezzo.equal(train(), train())


def scatters(x, index):
    rows = index[:, 0]
    written = mezzo.zeros_like(x[:7])
    written[rows - 7] = x
    return [
        mezzo.zeros_like(x[:7]).index_add_(0, rows, x),
        mezzo.zeros_like(x[:7]).scatter_add_(0, index, x),
        mezzo.zeros_like(x[:7]).t().scatter_(1, index.t(), x.t()),
        written,
    ]


def test_entries_that_meet_are_applied_in_order(device):
    x, index = mezzo.randn(3000, 5), mezzo.randint(7, (3000, 5))
    for found, expected in zip(
        scatters(x.to(device), index.to(device)), scatters(x, index), strict=True
    ):
        assert_close(found, expected, 0)


def test_a_bad_index_is_still_reported(device):
    with pytest.raises(IndexError, match="index 9 is out of range"):
        index = mezzo.tensor([1, 9], device=device)
        mezzo.zeros(3, device=device).index_add_(0, index, mezzo.ones(2, device=device)).tolist()
