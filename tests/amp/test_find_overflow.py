import math

import mezzo
from mezzo import amp, nn


def six_layers(device, gains):
    """Each layer multiplies by its gain."""
    model = nn.Module()
    model.body = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in gains))
    model.forward = lambda x: model.body(x)
    for layer, gain in zip(model.body, gains, strict=True):
        layer.weight.data.copy_(mezzo.eye(4) * gain)
    return model.to(device)


def report_of(model, device, start=1.0, scale=None, wrap=lambda step: step):
    scaler = amp.GradScaler(init_scale=scale or 1, enabled=scale is not None)

    @wrap
    def step():
        with mezzo.autocast(device, mezzo.float16):
            loss = model(mezzo.full((2, 4), start, device=device, requires_grad=True)).sum()
        scaler.scale(loss).backward()

    for _ in range(4):
        step()
    with amp.find_overflow() as report:
        step()
    return report


def where(report):
    return report.first and (report.first.module, report.first.op, report.first.phase)


def test_names_the_layer_that_overflows_even_in_a_captured_step(device):
    report = report_of(six_layers(device, [2, 2, 2, 60000, 1, 1]), device, wrap=mezzo.capture)
    assert where(report) == ("body.3", "linear", "forward")
    assert "linear in body.3, in the forward pass" in str(report)
    assert "magnitude up to 60000" in str(report)


def test_finds_an_overflow_that_only_the_backward_pass_has(device):
    model = six_layers(device, [1, 1, 1, 300, 300, 1])
    for scale in (None, 1024):
        assert where(report_of(model, device, 2**-10, scale)) == ("body.3", "linear", "backward")


def test_a_scale_that_is_too_high_is_no_fault(device):
    report = report_of(six_layers(device, [2] * 6), device, scale=65536)
    assert (where(report), str(report)) == (None, "No value overflowed.")


def test_a_masks_infinities_are_no_fault_until_they_make_nan(device):
    scores = mezzo.randn(2, 3, device=device, requires_grad=True)
    hidden = mezzo.tensor([[False, True, True], [False, False, True]], device=device)
    additive = mezzo.zeros(2, 3, device=device).masked_fill(hidden, -math.inf)
    with amp.find_overflow() as report:
        for masked in (scores.masked_fill(hidden, -math.inf), scores + additive):
            (masked.t().contiguous() / 2).softmax(0).square().sum().backward()
        assert where(report) is None
        (scores + additive) * 0
    assert where(report) == ("", "mul", "forward")


def test_any_op_that_writes_a_constant_can_make_a_mask(device):
    scores = mezzo.randn(2, 3, device=device, requires_grad=True)
    first = mezzo.tensor([0], device=device)
    with amp.find_overflow() as report:
        scores.index_fill(1, first, -math.inf)
        scores.scatter(1, first[None], -math.inf)
        scores.where(scores > 9, -math.inf)
        nn.functional.pad(scores, (1, 0), value=-math.inf)
        nn.utils.rnn.pad_sequence([scores, scores[:1]], padding_value=-math.inf)
        for key in (0, [0]):
            scores.clone()[key] = -math.inf
    assert where(report) is None


def test_reports_the_layers_whose_gradients_underflow(device):
    model = six_layers(device, [1, 1, 1, 2**-10, 2**-10, 1])
    assert sorted(report_of(model, device).underflows) == ["body.1", "body.2", "body.3"]
    assert report_of(model, device, scale=1024).underflows == {}


def test_looks_inside_a_cpp_model(device):
    model = mezzo.models.LstmLm(9, 8, device=device)
    model.out.bias.data.fill_(1e5)
    with amp.find_overflow() as report, mezzo.autocast(device, mezzo.float16):
        model(mezzo.zeros(3, 2, dtype=mezzo.long, device=device))
    assert where(report) == ("out", "linear", "forward")
