"""Kernels past 2^31 and 2^32 elements, where 32-bit offsets would wrap."""

import pytest

import mezzo

pytestmark = pytest.mark.xdist_group("large")

ROWS, COLUMNS = 65_600, 65_537
EDGES = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, ROWS * COLUMNS - 1]


@pytest.fixture
def table(gpu):
    """table[r, c] = r % 7 + c % 5, made by a broadcast."""
    rows, columns = (mezzo.arange(n, device=gpu) for n in (ROWS, COLUMNS))
    yield (rows % 7).byte()[:, None] + (columns % 5).byte()
    mezzo.cuda.empty_cache()


def value_at(position):
    return position // COLUMNS % 7 + position % COLUMNS % 5


def test_maps(table):
    flat, turned = (table * 3).view(-1), table.t().contiguous()
    for position in EDGES:
        assert flat[position].item() == 3 * value_at(position)
        assert turned[position % COLUMNS, position // COLUMNS].item() == value_at(position)


def test_reductions(table):
    of_rows, of_columns = sum(r % 7 for r in range(ROWS)), sum(c % 5 for c in range(COLUMNS))
    assert table.sum().item() == of_rows * COLUMNS + of_columns * ROWS
    assert table.sum(1).tolist() == [r % 7 * COLUMNS + of_columns for r in range(ROWS)]
    assert table.sum(0).tolist() == [c % 5 * ROWS + of_rows for c in range(COLUMNS)]
    table.view(-1)[2**32 + 5] = 99
    assert table.argmax().item() == 2**32 + 5


def test_lookups(table):
    last = mezzo.nn.functional.embedding(mezzo.tensor([ROWS - 1], device=table.device), table)
    assert last[0, -1].item() == value_at(ROWS * COLUMNS - 1)
