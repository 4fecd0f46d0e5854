#include "mezzo/capture/passes/joining.h"
#include "mezzo/capture/passes/passes.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/service.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using prim::ConvolutionPass;

/// `x` as an epilogue of `result` takes it, for a map that reads all of `result` as `view`.
std::optional<Tensor> as_volume(const Tensor& x, const Tensor& view, const Tensor& result) {
  const Shape strides = views::broadcast_strides(x.layout(), view.shape());
  const int64_t channels = result.size(1);
  bool alike = true, by_channel = true;
  for (int d = 0; d < view.dim(); ++d) {
    if (view.size(d) == 1) continue;
    const bool counts_channels = view.stride(d) == 1;
    alike &= strides[d] == view.stride(d);
    by_channel &= counts_channels ? strides[d] == 1 && view.size(d) == channels : strides[d] == 0;
  }
  if (x.numel() > 1 && !alike && !by_channel) return std::nullopt;
  const Shape shape =
      x.numel() > 1 && alike ? result.shape() : Shape{1, x.numel() > 1 ? channels : 1, 1, 1, 1};
  return x.alias({shape, channels_last::strides(shape), x.layout().offset});
}

/// The convolution with `map`, which reads its result, as its epilogue.
std::optional<prim::Convolution> folded(ConvolutionPass pass, prim::Convolution c,
                                        const prim::Map& map) {
  const Tensor result = c.result(pass), &view = map.outputs[0];
  if (map.outputs.size() != 1 || view.dtype() != result.dtype() || view.numel() != result.numel() ||
      !view.layout().is_dense() || map.formula.compute != compute_type(result.dtype()) ||
      view.storage() == c.input.storage() || view.storage() == c.weight.storage() ||
      view.storage() == c.output.storage())
    return std::nullopt;

  FormulaJoiner joiner(map.formula.compute);
  Expr sums = joiner.input(Operand());
  bool possible = true;
  const std::vector<Expr> results = results_of(map.formula, [&](const Operand& operand) {
    if (operand.kind == Operand::Kind::kScalar) return joiner.input(operand);
    const std::optional<Tensor> volume =
        operand.is_tensor() ? as_volume(operand.tensor, view, result) : std::nullopt;
    possible &= volume && volume->storage() != view.storage();
    if (!possible) return sums;
    if (volume->storage() != result.storage()) return joiner.input(*volume);
    possible &= volume->shape() == result.shape() && volume->dtype() == result.dtype();
    return sums;
  });
  std::optional<Formula> epilogue = possible ? joiner.finish(results) : std::nullopt;
  if (!epilogue) return std::nullopt;
  c.epilogue = std::move(*epilogue);
  c.result(pass) = view.alias({result.shape(), result.strides(), view.layout().offset});
  return c;
}

template <ConvolutionPass kPass>
void fold(StepGraph& graph, size_t position) {
  const auto* convolution = std::get_if<prim::Convolve<kPass>>(&graph.primitives[position]);
  if (convolution == nullptr || convolution->has_epilogue()) return;
  const Tensor& result = convolution->result(kPass);
  const size_t buffer = graph.buffer_of(result);
  if (!graph.is_whole_temporary(result) || graph.writers(buffer).size() != 1 ||
      graph.readers(buffer).size() != 1)
    return;
  const size_t reader = graph.readers(buffer)[0];
  const auto* map = std::get_if<prim::Map>(&graph.primitives[reader]);
  auto* advice = service<prim::EpilogueAdvice>(result.device());
  if (map == nullptr || reader - position > kFarthest ||
      !graph.inputs_last_until(position, reader) ||
      (advice != nullptr && !advice->fuses(kPass, *convolution)))
    return;
  if (std::optional<prim::Convolution> both = folded(kPass, *convolution, *map)) {
    Primitive replacement = prim::Convolve<kPass>{std::move(*both)};
    replacement.origin = graph.primitives[position].origin;
    graph.remove(position);
    graph.replace(reader, std::move(replacement));
  }
}

}  // namespace

void fold_into_convolutions(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    fold<ConvolutionPass::kOutput>(graph, position);
    fold<ConvolutionPass::kInputGradient>(graph, position);
  }
}

}  // namespace mezzo::capturing
