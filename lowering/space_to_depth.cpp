#include "mezzo/lowering/space_to_depth.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// Each phase is a copy of its own, unless all are whole.
constexpr int64_t kMostPhases = 64;

/// The positions of each stride that any tap reads.
Shape phases_of(const Convolution& c) {
  Shape phases;
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    phases.push_back(std::min(c.geometry.stride[a], c.weight.size(a + 2)));
  return phases;
}

enum class Direction : uint8_t { kToDepth, kToSpace };

/// Whether every phase has all of `deep`'s positions in `spread`, as in an embedding of patches.
bool has_whole_phases(const Shape& spread, const Shape& deep, const Convolution& c,
                      const Shape& padding) {
  const Shape phases = phases_of(c);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    if (padding[a] != 0 || (deep[a + 2] - 1) * c.geometry.stride[a] + phases[a] > spread[a + 2])
      return false;
  }
  return true;
}

/// Both as [first dimension, channels, the three axes, the three axes' phases].
std::pair<Tensor, Tensor> by_phases(const Tensor& spread, const Tensor& deep,
                                    const Convolution& c) {
  const Shape phases = phases_of(c);
  Layout from = spread.layout(), to = deep.layout();
  to.shape[1] = spread.size(1);
  int64_t channels = phases.numel() * spread.size(1);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    to.shape.push_back(phases[a]);
    to.strides.push_back((channels /= phases[a]) * deep.stride(1));
    from.strides.push_back(spread.stride(a + 2));
    from.strides[a + 2] *= c.geometry.stride[a];
  }
  from.shape = to.shape;
  return {spread.alias(from), deep.alias(to)};
}

/// Copies all phases in one launch. Along each axis, `deep` holds at `i`, in the channels of
/// `phase`, what `spread` holds at `i * stride + phase - padding`.
void move_phases(Direction direction, const Tensor& spread, const Tensor& deep,
                 const Convolution& c, const Shape& padding) {
  const Shape phases = phases_of(c);
  prim::MapEach copies;
  int64_t copied = 0;
  const auto add_copy = [&](Tensor from, Tensor to) {
    if (direction == Direction::kToSpace) std::swap(from, to);
    copied += to.numel();
    if (to.numel() > 0) copies.maps.push_back({value_of(from), {to}});
  };
  const bool are_whole = has_whole_phases(spread.shape(), deep.shape(), c, padding);
  if (are_whole) std::apply(add_copy, by_phases(spread, deep, c));
  for (int64_t number = 0; number < phases.numel() && !are_whole; ++number) {
    Tensor from = spread, to = views::slice(deep, 1, number * spread.size(1), spread.size(1));
    for (int64_t a = prim::kVolumeAxes - 1, rest = number; a >= 0; rest /= phases[a--]) {
      const int dim = static_cast<int>(a) + 2;
      const int64_t stride = c.geometry.stride[a], shift = rest % phases[a] - padding[a];
      const auto first_reaching = [&](int64_t position) {
        return std::clamp<int64_t>(ceil_div(position - shift, stride), 0, deep.size(dim));
      };
      const int64_t first = first_reaching(0), count = first_reaching(spread.size(dim)) - first;
      from = views::slice(from, dim, first * stride + shift, count, stride);
      to = views::slice(to, dim, first, count);
    }
    add_copy(from, to);
  }
  const Tensor& target = direction == Direction::kToDepth ? deep : spread;
  if (copied < target.numel()) fill(target, 0);
  dispatch(std::move(copies));
}

}  // namespace

std::optional<SpaceToDepth> SpaceToDepth::of(const Convolution& c, int64_t multiple) {
  const Shape ones{1, 1, 1}, phases = phases_of(c);
  if (c.geometry.stride == ones || c.geometry.dilation != ones || c.geometry.groups > 1)
    return std::nullopt;
  const int64_t channels = round_up(phases.numel() * c.input.size(1), multiple);
  SpaceToDepth made{c.input.shape().with(1, channels),
                    c.weight.shape().with(1, channels),
                    {ones, c.geometry.padding, ones}};
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    if (c.geometry.stride[a] == 1) continue;
    made.weight[a + 2] = ceil_div(c.weight.size(a + 2), c.geometry.stride[a]);
    made.input[a + 2] = c.output.size(a + 2) + made.weight[a + 2] - 1;
    made.geometry.padding[a] = 0;
  }
  const bool are_whole = has_whole_phases(c.input.shape(), made.input, c, c.geometry.padding) &&
                         has_whole_phases(c.weight.shape(), made.weight, c, {0, 0, 0});
  return are_whole || phases.numel() <= kMostPhases ? std::optional(made) : std::nullopt;
}

void SpaceToDepth::run(Pass pass, const Convolution& c, const ConvolutionRunner& runner) const {
  const auto scratch = [&](const Shape& shape) {
    return channels_last::empty(shape, c.input.dtype(), c.input.device());
  };
  const Convolution deep{scratch(input), scratch(weight), c.output, geometry, c.allow_tf32};
  const auto move_input = [&](Direction direction) {
    Shape written = c.geometry.padding;
    for (int a = 0; a < prim::kVolumeAxes; ++a) written[a] -= geometry.padding[a];
    move_phases(direction, c.input, deep.input, c, written);
  };
  const auto move_weight = [&](Direction direction) {
    move_phases(direction, c.weight, deep.weight, c, {0, 0, 0});
  };
  if (pass != Pass::kInputGradient) move_input(Direction::kToDepth);
  if (pass != Pass::kWeightGradient) move_weight(Direction::kToDepth);
  runner(deep);
  if (pass == Pass::kInputGradient) move_input(Direction::kToSpace);
  if (pass == Pass::kWeightGradient) move_weight(Direction::kToSpace);
}

}  // namespace mezzo
