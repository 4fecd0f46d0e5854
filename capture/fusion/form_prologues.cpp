#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/services/kernel_compiler.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::capturing {
namespace {

/// The convolution at `position` as a region, and what it convolves.
std::optional<std::pair<prim::Region, Tensor>> convolution_at(const StepGraph& graph,
                                                              size_t position) {
  using Forward = prim::Convolve<prim::ConvolutionPass::kOutput>;
  using Backward = prim::Convolve<prim::ConvolutionPass::kInputGradient>;
  std::optional<prim::Region> region;
  if (const auto* formed = graph.as<prim::Region>(position)) region = *formed;
  if (const auto* bare = graph.as<Forward>(position)) region = {*bare, value_of(bare->output)};
  if (const auto* bare = graph.as<Backward>(position)) region = {*bare, value_of(bare->input)};
  if (!region || region->has_prologue()) return std::nullopt;
  if (const auto* c = std::get_if<Forward>(&region->anchor)) return std::pair(*region, c->input);
  if (const auto* c = std::get_if<Backward>(&region->anchor)) return std::pair(*region, c->output);
  return std::nullopt;
}

/// The map as a loop over `source`, with that as its last output.
std::optional<prim::Map> as_prologue(const prim::Map& map, const Tensor& source) {
  const auto is_operand = [&](const Tensor& output) {
    return std::ranges::any_of(map.formula.operands, [&](const Operand& x) {
      return x.tensor.defined() && x.tensor.storage() == output.storage();
    });
  };
  const auto own = std::ranges::find(map.outputs, source.storage(), &Tensor::storage);
  if (own->numel() != source.numel() || own->dtype() != source.dtype() ||
      std::ranges::any_of(map.outputs, is_operand))
    return std::nullopt;
  const auto over_source = reshaped(*as_joinable(map), own->layout(), source.layout());
  if (!over_source) return std::nullopt;
  prim::Map prologue{over_source->reduce.formula, over_source->stored};
  std::vector<Expr> results = substitute(*prologue.formula.program, Expr::input);
  const int64_t place = own - map.outputs.begin();
  std::swap(results[place], results.back());
  prologue.formula.program = &Program::compile(results);
  prologue.outputs[place] = prologue.outputs.back();
  prologue.outputs.back() = source;
  return prologue;
}

/// The region that can take the place of the map which makes its source, and that place.
std::optional<std::pair<prim::Region, size_t>> with_prologue(const StepGraph& graph,
                                                             size_t position) {
  auto found = convolution_at(graph, position);
  const std::optional<size_t> maker = found ? graph.maker_of(found->second) : std::nullopt;
  const auto* map = maker ? graph.as<prim::Map>(*maker) : nullptr;
  if (map == nullptr || *maker + kFarthest < position || !graph.can_join(position, *maker))
    return std::nullopt;
  // Only the source passes from the prologue to the rest, which loads its other operands ahead.
  const auto is_made_there = [&](const Use& use) {
    return std::ranges::binary_search(graph.writers(use.buffer), *maker);
  };
  if (std::ranges::count_if(graph.uses(position), is_made_there) > 1) return std::nullopt;
  auto& [region, source] = *found;
  const std::optional<prim::Map> prologue = as_prologue(*map, source);
  if (!prologue) return std::nullopt;
  region.prologue = *prologue;
  return suits_a_kernel(region) ? std::optional(std::pair(region, *maker)) : std::nullopt;
}

}  // namespace

void form_prologues(StepGraph& graph) {
  std::vector<Primitive> regions;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (const auto proposal = with_prologue(graph, position)) regions.emplace_back(proposal->first);
  }
  if (regions.empty()) return;
  const Device device = std::get<prim::Region>(regions[0]).subject().device();
  if (auto* compiler = service<KernelCompiler>(device)) compiler->compile(regions);
  auto* backend = service<prim::RegionSupport>(device);
  for (size_t position = 0; backend != nullptr && position < graph.primitives.size(); ++position) {
    const auto proposal = with_prologue(graph, position);
    if (proposal && backend->takes(proposal->first))
      graph.merge(position, proposal->second, proposal->first);
  }
}

}  // namespace mezzo::capturing
