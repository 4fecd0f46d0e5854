"""Building a module in both libraries, and comparing a step of the two."""

import torch

import mezzo
from tests.support import assert_close, copy_weights, to_mezzo


def make(name, *arguments, **options):
    return lambda t: getattr(t.nn, name)(*arguments, **options)


def twins(build, device):
    """One module in each library, with equal random parameters."""
    reference, module = build(torch), build(mezzo)
    assert list(module.state_dict()) == list(reference.state_dict())
    for parameter in reference.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    copy_weights(module, reference)
    return module.to(device), reference


def compare_step(module, reference, device, *inputs, **keywords):
    """Compares results, all gradients and the state after one call."""

    def run(layer, convert):
        made = {id(x): convert(x) for x in inputs}
        leaves = [x.requires_grad_() for x in made.values() if x.is_floating_point()]
        given = {k: convert(v) if torch.is_tensor(v) else v for k, v in keywords.items()}
        results = layer(*(made[id(x)] for x in inputs), **given)
        results = results if isinstance(results, tuple) else (results,)
        results = [y for y in results if y is not None]
        sum((y * 3).sin().sum() for y in results).backward()
        gradients = [x.grad for x in [*leaves, *layer.parameters()]]
        return [*results, *gradients, *layer.state_dict().values()]

    actual, expected = run(module, lambda x: to_mezzo(x, device)), run(reference, torch.clone)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, 2e-4)
