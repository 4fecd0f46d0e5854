#include "mezzo/ops/convolution.h"

#include "mezzo/amp/half_copy.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/primitives/convolution.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/view.h"
#include "mezzo/ops/volumes.h"

namespace mezzo {
namespace {

using amp::Rule;
using Pass = prim::ConvolutionPass;

const std::array kConv = {Op("conv1d", Rule::kLow), Op("conv2d", Rule::kLow),
                          Op("conv3d", Rule::kLow)};
const std::array kConvTranspose = {Op("conv_transpose1d", Rule::kLow),
                                   Op("conv_transpose2d", Rule::kLow),
                                   Op("conv_transpose3d", Rule::kLow)};

template <Pass kPass>
Tensor compute(const Tensor& input, const Tensor& weight, const Tensor& output,
               const prim::ConvolutionGeometry& geometry) {
  const bool tf32 = input.dtype() == kFloat32 && allow_tf32().cudnn;
  prim::Convolve<kPass> pass{{input, weight, output, geometry, tf32}};
  Tensor result = pass.result(kPass);
  if (input.numel() == 0 || output.numel() == 0) {
    fill(result, 0);
  } else {
    dispatch(std::move(pass));
  }
  return result;
}

/// One call of either kind, since each kind is the other's gradient.
struct Call {
  Call(const Op& op, int axes, bool transposed, const Tensor& x, const Tensor& weight,
       const Tensor& bias, int64_t groups)
      : name(op.name),
        volumes(op.name, x, axes),
        transposed(transposed),
        dtype(op.dtype_for({x, weight, bias})),
        x_shape(volumes.of(x).shape()),
        extended(x_shape),
        y_shape(x_shape) {
    op.check_floating(x);
    MEZZO_CHECK(weight.dim() == axes + 2, name, ": expected a weight of ", axes + 2,
                " dimensions, but got shape ", weight.shape());
    MEZZO_CHECK(groups > 0 && weight.size(0) % groups == 0 && weight.numel() > 0, name, ": weight ",
                weight.shape(), " cannot be split into ", groups, " groups that are not empty");
    weight_shape = volumes.of(weight).shape();
    const int64_t first = weight.size(0), second = weight.size(1) * groups;
    MEZZO_CHECK(x_shape[1] == (transposed ? first : second), name, ": input ", x.shape(), " has ",
                x_shape[1], " channels, but weight ", weight.shape(),
                groups > 1 ? concat(" in ", groups, " groups") : "", " expects ",
                transposed ? first : second);
    y_shape[1] = transposed ? second : first;
    MEZZO_CHECK(!bias.defined() || bias.shape() == Shape{y_shape[1]}, name, ": bias ", bias.shape(),
                " does not fit ", y_shape[1], " output channels");
  }

  int64_t span(int axis) const {
    return dilated_span(weight_shape[axis + 2], geometry.dilation[axis]);
  }

  /// Applies the convolution to `from`, or else its transpose.
  Tensor apply(bool transpose, const Tensor& from, const Tensor& weight, const Shape& to) const {
    const Tensor result = channels_last::empty(to, dtype, from.device());
    return transpose ? compute<Pass::kInputGradient>(result, weight, from, geometry)
                     : compute<Pass::kOutput>(from, weight, result, geometry);
  }

  Tensor weight_gradient(const Tensor& input, const Tensor& grad, DType result_type) const {
    const Tensor &from = transposed ? grad : input, &to = transposed ? input : grad;
    Tensor result = channels_last::empty(weight_shape, result_type, grad.device());
    // Sums that would be rounded anyway are left so, and the engine widens them all at once.
    if (result_type != dtype &&
        backend(grad.device()).rounds_weight_gradient({from, result, to, geometry}))
      result = empty_like(result, dtype);
    return compute<Pass::kWeightGradient>(from, result, to, geometry);
  }

  /// `x`, the weight and the result, as the caller has them.
  using Parts = std::array<Tensor, 3>;
  enum Part : uint8_t { kInput, kWeight, kResult };

  /// Makes one part from the other two, which for `x` or the weight is its gradient. Each of the
  /// three is linear in both others, so they are all each other's gradients, to any order.
  Tensor taped(int wanted, Parts parts) const {
    parts[wanted] = {};
    const auto ready = [&](Part part, const Shape& shape) {
      return channels_last::zero_padded(volumes.of(parts[part]), shape, dtype);
    };
    Tensor made;
    if (wanted == kResult) {
      made = apply(transposed, ready(kInput, extended), ready(kWeight, weight_shape), y_shape);
    } else if (wanted == kInput) {
      made = apply(!transposed, ready(kResult, y_shape), ready(kWeight, weight_shape), extended);
      made = channels_last::packed(views::corner(made, x_shape), dtype);
    } else {
      made = weight_gradient(ready(kInput, extended), ready(kResult, y_shape), dtype);
    }
    made = wanted == kWeight ? volumes.restore(made, true) : volumes.restore(made);
    const auto backward = [call = *this, wanted,
                           saved = std::array{save(parts[0]), save(parts[1]), save(parts[2])}](
                              const Tensor& grad, const Needs& needs) {
      autograd::tape_backward();
      Parts known;
      for (int i = 0; i < 3; ++i)
        known[i] = i == wanted ? grad : autograd::as_input(i, saved[i].get());
      Tensors grads(3);
      for (int i = 0; i < 3; ++i) grads[i] = needs[i] ? call.taped(i, known) : Tensor();
      return grads;
    };
    return record(name, nominally_contiguous(made), parts, backward);
  }

  /// The gradients of `run`, from what it has saved, for a pass that creates a graph.
  Tensors taped_gradients(const Tensor& input, const Tensor& kernel, const Tensor& grad,
                          const Needs& needs) const {
    Parts parts{Tensor(), Tensor(), grad};
    if (needs[1])
      parts[kInput] = autograd::as_input(0, volumes.restore(views::corner(input, x_shape)));
    if (needs[0]) parts[kWeight] = autograd::as_input(1, volumes.restore(kernel, true));
    Tensors grads(3);
    for (const int i : {kInput, kWeight}) grads[i] = needs[i] ? taped(i, parts) : Tensor();
    if (needs[2]) {
      const Shape by_channel =
          Shape::filled(prim::kVolumeAxes - volumes.first_axis() + 1, 1).with(0, y_shape[1]);
      grads[2] = reshape_for_reading(autograd::taped_sum(by_channel, value_of(grad)), {y_shape[1]});
    }
    return grads;
  }

  Tensor run(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    const Tensor input = channels_last::zero_padded(volumes.of(x), extended, dtype);
    const Tensor kernel = volumes.of(amp::channels_last_operand_for(weight, dtype));
    const Tensor y = volumes.restore(apply(transposed, input, kernel, y_shape));
    in_format_of(y, suggests_channels_last(weight) ? weight : x);
    if (bias.defined()) {
      // In the caller's shape, so that it fuses with whatever comes next.
      const Tensor by_channel = volumes.restore(views::reshape(bias, {1, y_shape[1], 1, 1, 1}));
      store(y, formula([](Expr sum, Expr added) { return sum + added; }, y, by_channel));
    }

    const auto backward = [call = *this, input = weight.requires_grad() ? save(input) : Saved(),
                           kernel = x.requires_grad() ? save(kernel) : Saved(),
                           weight_type = weight.dtype() == kFloat32 ? kFloat32 : dtype](
                              const Tensor& given, const Needs& needs) {
      if (autograd::tape_backward())
        return call.taped_gradients(input.get(), kernel.get(), given, needs);
      const Tensor grad = channels_last::packed(call.volumes.of(given), call.dtype);
      Tensors grads(3);
      if (needs[0]) {
        const Tensor whole = call.apply(!call.transposed, grad, kernel.get(), call.extended);
        grads[0] = call.volumes.restore(views::corner(whole, call.x_shape));
      }
      if (needs[1])
        grads[1] = call.volumes.restore(call.weight_gradient(input.get(), grad, weight_type), true);
      if (needs[2]) {
        grads[2] = reduce_to({call.y_shape[1]}, prim::Reduction::kSum,
                             value_of(channels_last::rows(grad)), compute_type(call.dtype));
      }
      return grads;
    };
    return record(name, y, {x, weight, bias}, backward);
  }

  const char* name;
  Volumes volumes;
  bool transposed;
  DType dtype;
  /// As volumes. The input is extended with zeros where the primitive's padding cannot say it all.
  Shape x_shape, extended, y_shape, weight_shape;
  prim::ConvolutionGeometry geometry;
};

}  // namespace

Tensor empty_convolution_weight(const Shape& shape, DType dtype, Device device) {
  return set_nominal_strides(channels_last::empty(shape, dtype, device), contiguous_strides(shape));
}

ConvPadding ConvPadding::named(std::string_view name) {
  MEZZO_CHECK_AS(ValueError, name == "valid" || name == "same",
                 "padding must be numbers, 'valid' or 'same', but is '", name, "'");
  ConvPadding padding;
  padding.same = name == "same";
  return padding;
}

std::pair<int64_t, int64_t> ConvPadding::around(int axis, int64_t span) const {
  if (same) return {(span - 1) / 2, span / 2};
  const int64_t size = sizes[sizes.size() == 1 ? 0 : axis];
  return {size, size};
}

Tensor ConvFunction::operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                const Options& options) const {
  Call call(kConv.at(axes - 1), axes, false, x, weight, bias, options.groups);
  prim::ConvolutionGeometry& geometry = call.geometry;
  geometry = {call.volumes.option("stride", options.stride, 1),
              call.volumes.option("padding", options.padding.sizes, 0),
              call.volumes.option("dilation", options.dilation, 1), options.groups};
  MEZZO_CHECK(!options.padding.same || geometry.stride == Shape({1, 1, 1}), call.name,
              ": padding 'same' needs a stride of 1, but it is ", options.stride);
  for (int a = call.volumes.first_axis(); a < prim::kVolumeAxes; ++a) {
    const auto [before, after] =
        options.padding.around(a - call.volumes.first_axis(), call.span(a));
    geometry.padding[a] = before;
    call.extended[a + 2] += after - before;
    const int64_t room = call.x_shape[a + 2] + before + after - call.span(a);
    MEZZO_CHECK(room >= 0, call.name, ": input ", x.shape(), " with padding ",
                options.padding.sizes, " is smaller than the kernel of weight ", weight.shape(),
                " with dilation ", options.dilation);
    call.y_shape[a + 2] = room / geometry.stride[a] + 1;
  }
  return call.run(x, weight, bias);
}

Tensor ConvFunction::operator()(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
  return (*this)(x, weight, bias, {});
}

Tensor ConvTransposeFunction::operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                         const Options& options) const {
  Call call(kConvTranspose.at(axes - 1), axes, true, x, weight, bias, options.groups);
  prim::ConvolutionGeometry& geometry = call.geometry;
  geometry = {call.volumes.option("stride", options.stride, 1),
              call.volumes.option("padding", options.padding, 0),
              call.volumes.option("dilation", options.dilation, 1), options.groups};
  const Shape extra = call.volumes.option("output_padding", options.output_padding, 0);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const int64_t stride = geometry.stride[a];
    MEZZO_CHECK(extra[a] < std::max(stride, geometry.dilation[a]), call.name, ": output_padding ",
                options.output_padding, " must be less than stride ", options.stride,
                " or dilation ", options.dilation);
    call.extended[a + 2] += extra[a] / stride;
    call.y_shape[a + 2] =
        transposed_size(call.x_shape[a + 2], call.span(a), stride, geometry.padding[a]) + extra[a];
    MEZZO_CHECK(call.y_shape[a + 2] > 0, call.name, ": padding ", options.padding,
                " leaves no output for input ", x.shape(), " and weight ", weight.shape());
  }
  return call.run(x, weight, bias);
}

Tensor ConvTransposeFunction::operator()(const Tensor& x, const Tensor& weight,
                                         const Tensor& bias) const {
  return (*this)(x, weight, bias, {});
}

}  // namespace mezzo
