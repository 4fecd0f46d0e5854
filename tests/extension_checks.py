"""Run by test_examples.py, with the module that examples/extension builds."""

import copy
import inspect
import pickle

from highway import Encoder, Highway, Mixer

import mezzo
from mezzo import nn


def gradients(model, *inputs):
    model.zero_grad()
    model(*inputs).square().sum().backward()
    return mezzo.cat([parameter.grad.flatten() for parameter in model.parameters()])


encoder, x, context = Encoder(3), mezzo.randn(4, 3), mezzo.randn(4, 3)
assert list(inspect.signature(Highway).parameters)[:2] == ["features", "gate_shift"]
assert isinstance(encoder.blocks[0], Highway) and isinstance(encoder.blocks[0].gate, nn.Linear)
nn.init.normal_(encoder.gain)
encoder.blocks[1].gate_shift = 2.0
assert mezzo.equal(encoder(x, context), encoder.blocks(x + context) * encoder.gain)
assert mezzo.equal(encoder(x, None), encoder(x))

for model, inputs in ((Highway(3), [x]), (encoder.blocks[1], [x]), (encoder, [x, context])):
    expected = gradients(model, *inputs)
    replicated = nn.DataParallel(model, ["cpu", "cpu"])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), replicated):
        for _ in range(2):
            assert mezzo.allclose(gradients(twin, *inputs), expected, atol=1e-5)

mixer = Mixer(features=3)
for twin in (mixer, copy.deepcopy(mixer), pickle.loads(pickle.dumps(mixer))):
    mixed, count = twin([x, context], "max")
    assert count == 2 and mezzo.allclose(mixed, mixer.out(mezzo.maximum(x, context)))
