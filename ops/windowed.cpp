#include "mezzo/ops/windowed.h"

#include <limits>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

/// Makes volumes in the memory order of an op's input.
struct Order {
  explicit Order(const Tensor& input)
      : is_channels_last(input.stride(1) == 1 || input.size(1) == 1), device(input.device()) {}

  Tensor empty(const Shape& shape, DType dtype) const {
    return (is_channels_last ? channels_last::empty : mezzo::empty)(shape, dtype, device);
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
  const Tensor y =
      target_of(prim::Resample{windows_, input_, order.empty(output_shape_, x_.dtype()), divisor});
  const auto backward = [order, divisor, volumes = volumes_, windows = windows_,
                         shape = input_.shape()](const Tensor& grad) {
    return volumes.restore(target_of(prim::Resample{
        windows, volumes.of(grad), order.empty(shape, grad.dtype()), divisor, true}));
  };
  return record(name_, in_format_of(volumes_.restore(y), x_), {x_}, backward);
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
  return {record(name_, in_format_of(volumes_.restore(y), x_), {x_}, backward),
          with_positions ? in_format_of(volumes_.restore(positions), x_) : Tensor()};
}

}  // namespace mezzo
