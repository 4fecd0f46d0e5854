from tests.ops.rows import In, N, Row


def nearest_code(t, x, codes):
    if t.__name__ == "mezzo":
        return t.nn.functional.nearest_code(x, codes)
    return (x.double()[..., None, :] - codes.double()).square().sum(-1).argmin(-1)


ROWS = [Row("nearest_code", nearest_code, [In(N, 6, 5), In(70, 5)], refuses_others=True)]
