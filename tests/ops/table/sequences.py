from tests.ops.rows import EVERY, In, Row


def pack(t, x):
    return t.nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], True, enforce_sorted=False)


def pad(t, *sequences):
    return t.nn.utils.rnn.pad_sequence(sequences, padding_value=1, padding_side="left")


ROWS = [
    Row("take_rows in packing", lambda t, x: pack(t, x).data, [In(3, 5, 2, 2)], EVERY),
    Row("place_rows in padding", pad, [In(2, 3), In(0, 3), In(4, 3)], EVERY),
    Row(
        "place_rows in unpacking",
        lambda t, x: t.nn.utils.rnn.pad_packed_sequence(pack(t, x), False, 3, total_length=6),
        [In(3, 4)],
    ),
]
