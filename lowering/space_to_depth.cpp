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

/// Each phase is a copy of its own.
constexpr int64_t kMostPhases = 64;

/// The positions of each stride that any tap reads.
Shape phases_of(const Convolution& c) {
  Shape phases;
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    phases.push_back(std::min(c.geometry.stride[a], c.weight.size(a + 2)));
  return phases;
}

enum class Direction : uint8_t { kToDepth, kToSpace };

/// Copies all phases in one launch. Along each axis, `deep` holds at `i`, in the channels of
/// `phase`, what `spread` holds at `i * stride + phase - padding`.
void move_phases(Direction direction, const Tensor& spread, const Tensor& deep,
                 const Convolution& c, const Shape& padding) {
  const Shape phases = phases_of(c);
  prim::MapEach copies;
  int64_t copied = 0;
  for (int64_t number = 0; number < phases.numel(); ++number) {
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
    if (direction == Direction::kToSpace) std::swap(from, to);
    copied += to.numel();
    if (to.numel() > 0) copies.maps.push_back({value_of(from), {to}});
  }
  const Tensor& target = direction == Direction::kToDepth ? deep : spread;
  if (copied < target.numel()) fill(target, 0);
  dispatch(std::move(copies));
}

}  // namespace

std::optional<SpaceToDepth> SpaceToDepth::of(const Convolution& c, int64_t multiple) {
  const Shape ones{1, 1, 1}, phases = phases_of(c);
  if (c.geometry.stride == ones || c.geometry.dilation != ones || c.geometry.groups > 1 ||
      phases.numel() > kMostPhases)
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
  return made;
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
