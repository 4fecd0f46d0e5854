#include "mezzo/ops/windowed.h"

#include <limits>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

/// Makes volumes in the memory order of an op's input.
struct Order {
  explicit Order(const Tensor& input)
      : is_channels_last(input.stride(1) == 1 || input.size(1) == 1), device(input.device()) {}

  Tensor empty(const Shape& shape, DType dtype) const {
    return is_channels_last ? channels_last::empty(shape, dtype, device)
                            : mezzo::empty(shape, dtype, device);
  }

  bool is_channels_last;
  Device device;
};

DType narrowest_positions(const prim::Windows& windows, const Tensor& input) {
  constexpr int64_t kTooMany = 256;
  int64_t taps = 1;
  for (const prim::Window& w : windows)
    taps *= w.kind == prim::Window::Kind::kSliding ? std::min(w.size, kTooMany) : kTooMany;
  if (taps < kTooMany) return kUInt8;
  const int64_t volume = input.size(2) * input.size(3) * input.size(4);
  return volume <= std::numeric_limits<int32_t>::max() ? kInt32 : kInt64;
}

/// The elements of `volume` that the `positions` of a prim::MaxPool name.
Tensor values_at(const Tensor& volume, Tensor positions, const prim::Windows& windows) {
  const Shape shape = positions.shape();
  if (positions.dtype() == kUInt8) {
    const auto add_axis = [](Expr sum, Expr place, Expr o, Expr taps_after, Expr taps, Expr stride,
                             Expr padding, Expr dilation, Expr size) {
      return sum * size + o * stride - padding + fmod(place / taps_after, taps) * dilation;
    };
    const Tensor flat = filled(shape, 0, kInt64, volume.device());
    int64_t taps_after = windows[0].size * windows[1].size * windows[2].size;
    for (int a = 0; a < prim::kVolumeAxes; ++a) {
      const prim::Window& w = windows[a];
      taps_after /= w.size;
      store(flat, formula(add_axis, flat, positions, Operand::coordinate(a + 2), taps_after, w.size,
                          w.stride, w.padding, w.dilation, volume.size(a + 2)));
    }
    positions = flat;
  }
  const auto as_lines = [](const Tensor& x) {
    return views::reshape(x, {x.size(0), x.size(1), x.size(2) * x.size(3) * x.size(4)});
  };
  return views::reshape(gathered(as_lines(volume), {"max_pool", 2, as_lines(positions)}), shape);
}

template <class Primitive>
Tensor target_of(const Primitive& work) {
  if (work.target.numel() > 0) dispatch(work);
  return work.target;
}

}  // namespace

Windowed::Windowed(const Op& op, const Tensor& x, int axes)
    : name_(op.name),
      volumes_(op.name, x, axes),
      x_(x.to(op.dtype_for(x))),
      input_(volumes_.of(x_)),
      output_shape_(input_.shape()) {}

void Windowed::set_axis(int axis, const prim::Window& window, int64_t output_size) {
  MEZZO_CHECK(output_size > 0, name_, ": input ", x_.shape(), " would give an output of size ",
              output_size, " along spatial axis ", axis - volumes_.first_axis());
  windows_[axis] = window;
  output_shape_[axis + 2] = output_size;
}

Tensor Windowed::resampled(int64_t divisor) const {
  const Order order(input_);
  const auto resampler = [&](const Shape& shape, bool backward) {
    return [=, volumes = volumes_, windows = windows_](const Tensor& from) {
      return volumes.restore(target_of(prim::Resample{
          windows, volumes.of(from), order.empty(shape, from.dtype()), divisor, backward}));
    };
  };
  const auto forward = resampler(output_shape_, false);
  return record(name_, in_format_of(forward(x_), x_), {x_},
                autograd::linear_backward(resampler(input_.shape(), true), forward));
}

std::pair<Tensor, Tensor> Windowed::maxima(bool with_positions) const {
  const Order order(input_);
  Tensor positions;
  if (with_positions || needs_tape({x_}))
    positions =
        order.empty(output_shape_, with_positions ? kInt64 : narrowest_positions(windows_, input_));
  const Tensor y =
      target_of(prim::MaxPool{windows_, input_, order.empty(output_shape_, x_.dtype()), positions});
  const auto backward = [order, volumes = volumes_, windows = windows_, shape = input_.shape(),
                         positions = save(positions)](const Tensor& grad) {
    return volumes.restore(target_of(prim::MaxPool{
        windows, volumes.of(grad), order.empty(shape, grad.dtype()), positions.get(), true}));
  };
  const auto forward = [volumes = volumes_, windows = windows_,
                        positions = save(positions)](const Tensor& x) {
    return volumes.restore(values_at(volumes.of(x), positions.get(), windows));
  };
  return {record(name_, in_format_of(volumes_.restore(y), x_), {x_},
                 autograd::linear_backward(backward, forward)),
          with_positions ? in_format_of(volumes_.restore(positions), x_) : Tensor()};
}

}  // namespace mezzo
