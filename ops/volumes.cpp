#include "mezzo/ops/volumes.h"

#include <limits>

#include "mezzo/core/views.h"

namespace mezzo {

Shape per_axis(std::string_view op, const char* name, const Shape& values, int axes) {
  MEZZO_CHECK(values.size() == 1 || values.size() == axes, op, ": ", name,
              " must be one number, or one for each of ", axes, " axes, but is ", values);
  return values.size() == axes ? values : Shape::filled(axes, values[0]);
}

Volumes::Volumes(const char* op, const Tensor& input, int axes)
    : op_(op), axes_(axes), batched_(input.dim() == axes + 2) {
  MEZZO_CHECK(batched_ || input.dim() == axes + 1, op, ": expected an input of ", axes + 1,
              " dimensions, or ", axes + 2, " with a batch, but got shape ", input.shape());
  MEZZO_CHECK(!Shape(input.shape().end() - axes, input.shape().end()).contains(0), op, ": input ",
              input.shape(), " has an empty spatial axis");
}

Tensor Volumes::of(const Tensor& x) const {
  Tensor volume = x.dim() == axes_ + 2 ? x : views::unsqueeze(x, 0);
  for (int added = 0; added < first_axis(); ++added) volume = views::unsqueeze(volume, 2);
  return volume;
}

Tensor Volumes::restore(const Tensor& volume, bool batched) const {
  Tensor x = volume;
  for (int added = 0; added < first_axis(); ++added) x = views::select(x, 2, 0);
  return batched ? x : views::select(x, 0, 0);
}

Shape Volumes::option(const char* name, const Shape& values, int64_t least) const {
  // So that a product of two options cannot overflow, and kernels can hold one in an int.
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max() / 4;
  Shape all = per_axis(op_, name, values, axes_);
  for (int64_t value : all) {
    MEZZO_CHECK(value >= least && value <= kMost, op_, ": ", name, " must be from ", least, " to ",
                kMost, ", but is ", values);
  }
  while (all.size() < prim::kVolumeAxes) all.insert(0, least);
  return all;
}

}  // namespace mezzo
