"""A gradient becomes a `.grad` without a copy, but only where nothing else can see it."""

import pytest

import mezzo


def leaves(device):
    return [mezzo.ones(4, 2, device=device, requires_grad=True) for _ in range(3)]


def backward_through_a_stack(parts, factor=2.0):
    (mezzo.cat(parts) * factor).sum().backward()


def lie_end_to_end(parts):
    first, second = (part.grad.data_ptr() for part in parts[:2])
    return second - first == parts[0].numel() * parts[0].element_size()


def test_stacked_weights_keep_their_parts_of_one_gradient(device):
    parts = leaves(device)
    backward_through_a_stack(parts)
    assert lie_end_to_end(parts)
    parts[1].grad.zero_()
    backward_through_a_stack(parts)
    assert [part.grad.unique().tolist() for part in parts] == [[4], [2], [4]]


def test_a_frozen_part_is_not_kept_alive(device):
    parts = leaves(device)
    parts[2].requires_grad_(False)
    backward_through_a_stack(parts)
    assert [part.grad.storage_offset() for part in parts[:2]] == [0, 0]


def test_the_callers_gradient_is_copied(device):
    parts, given = leaves(device), mezzo.ones(12, 2, device=device)
    mezzo.cat(parts).backward(given)
    for part in parts:
        part.grad.zero_()
    assert given.unique().tolist() == [1]


@pytest.mark.parametrize("on_the_stack", [False, True])
def test_what_a_hook_keeps_is_copied(on_the_stack, device):
    parts, seen = leaves(device), []
    stack = mezzo.cat(parts)
    (stack if on_the_stack else parts[1]).register_hook(lambda g: seen.append(g.detach()))
    (stack * 2).sum().backward()
    parts[1].grad.zero_()
    assert seen[0].unique().tolist() == [2]


def test_terms_of_a_sum_get_gradients_of_their_own(device):
    a, b, _ = leaves(device)
    ((a + b) * 2).sum().backward()
    a.grad.zero_()
    assert b.grad.unique().tolist() == [2]


def test_a_part_that_is_used_twice_gets_both_gradients(device):
    parts = leaves(device)
    backward_through_a_stack([*parts, parts[0]])
    assert [part.grad.unique().tolist() for part in parts] == [[4], [2], [2]]


def test_recordings_of_every_shape_share_the_parts(device):
    parts = leaves(device)

    @mezzo.capture
    def step(x):
        for part in parts:
            part.grad = None
        backward_through_a_stack(parts, x.sum())

    places = set()
    for size in (1, 2, 3, 1):
        for _ in range(3):
            step(mezzo.ones(size, device=device))
            assert [part.grad.unique().tolist() for part in parts] == [[size]] * 3
        assert lie_end_to_end(parts)
        places.add(parts[0].grad.data_ptr())
    assert len(places) == 1
