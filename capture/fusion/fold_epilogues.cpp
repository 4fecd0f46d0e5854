#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/services/service.h"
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

/// What work that makes a channels-last volume stores in its place, and where.
struct Epilogue {
  Formula formula;
  Tensor result;
};

/// `map`, which reads `result`, as an epilogue of work that reads `sources`.
std::optional<Epilogue> as_epilogue(const prim::Map& map, const Tensor& result,
                                    const Tensors& sources) {
  const Tensor& view = map.outputs[0];
  if (map.outputs.size() != 1 || view.dtype() != result.dtype() || view.numel() != result.numel() ||
      !view.layout().is_dense() || map.formula.compute != compute_type(result.dtype()) ||
      std::ranges::count(sources, view.storage(), &Tensor::storage) > 0)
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
  return Epilogue{std::move(*epilogue),
                  view.alias({result.shape(), result.strides(), view.layout().offset})};
}

/// Moves `work` to the map at `reader`. Its `result` is one of its fields.
template <class Work>
void take_in_reader(StepGraph& graph, size_t position, size_t reader, Work& work, Tensor& result,
                    const Tensors& sources) {
  std::optional<Epilogue> epilogue =
      as_epilogue(std::get<prim::Map>(graph.primitives[reader]), result, sources);
  if (!epilogue) return;
  work.epilogue = std::move(epilogue->formula);
  result = epilogue->result;
  Primitive replacement = std::move(work);
  replacement.origin = graph.primitives[position].origin;
  graph.remove(position);
  graph.replace(reader, std::move(replacement));
}

template <ConvolutionPass kPass>
void fold_into_convolution(StepGraph& graph, size_t position) {
  const auto* found = std::get_if<prim::Convolve<kPass>>(&graph.primitives[position]);
  if (found == nullptr || found->has_epilogue()) return;
  prim::Convolve<kPass> c = *found;
  const std::optional<size_t> reader = sole_map_after(graph, position, c.result(kPass));
  auto* advice = service<prim::EpilogueAdvice>(c.input.device());
  if (!reader || (advice != nullptr && !advice->fuses(kPass, c))) return;
  take_in_reader(graph, position, *reader, c, c.result(kPass), {c.input, c.weight, c.output});
}

}  // namespace

void fold_into_convolutions(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    fold_into_convolution<ConvolutionPass::kOutput>(graph, position);
    fold_into_convolution<ConvolutionPass::kInputGradient>(graph, position);
  }
}

void fold_into_pools(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* found = std::get_if<prim::Resample>(&graph.primitives[position]);
    if (found == nullptr || found->has_epilogue() || !found->is_small_box() ||
        !channels_last::is_packed(found->source) || !channels_last::is_packed(found->target))
      continue;
    prim::Resample pool = *found;
    if (const std::optional<size_t> reader = sole_map_after(graph, position, pool.target))
      take_in_reader(graph, position, *reader, pool, pool.target, {pool.source, pool.target});
  }
}

}  // namespace mezzo::capturing
