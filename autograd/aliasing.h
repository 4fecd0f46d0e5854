#pragma once

#include "mezzo/autograd/tape.h"

/// Keeps the tape right when tensors share memory and are written in place. A write through a view
/// gives its base a new producer, and every other view of that base then derives from the new one.
namespace mezzo::autograd {

/// Declares `view` to be a view of `source`. Call it after the view's op is recorded.
void mark_view(const Tensor& view, const Tensor& source);

/// As `mark_view`, for the first of `sources` whose memory `result` shares, if any.
void mark_if_view(const Tensor& result, const Tensors& sources);

/// For the gradient of a view: writes `values` through `view`, whose memory holds zeros. Where its
/// elements overlap, they add up.
void spread_into(const Tensor& view, const Tensor& values);

/// Cuts `tensor` off from its history, in place.
const Tensor& detach_(const Tensor& tensor);

/// Raises if `op` may not write to `target`. `taped` says whether the write will be recorded.
void check_writable(const char* op, const Tensor& target, bool taped);

/// Declares that `target` now holds the values of `result`, and so has its history.
void adopt_history(const Tensor& target, const Tensor& result);

/// For a view that has itself changed shape in place, which leaves its base as it is.
void set_producer(const Tensor& view, Edge producer);

/// Gives a view a new producer if its base has been written since it got one.
void refresh_view(const Tensor& view);

}  // namespace mezzo::autograd
