#include "mezzo/capture/schedule/warm_up.h"

#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/services/kernel_compiler.h"

namespace mezzo::capturing {
namespace {

/// Offsets matter only as far as they decide alignment.
constexpr int64_t kAlignedElements = 128;

class Problem : public Fields {
 public:
  explicit Problem(const Primitive& primitive) {
    visit_fields(const_cast<Primitive&>(primitive), *this);
  }

  std::vector<int64_t> key;
  /// Zeros are harmless as numbers, but not as every kind of index.
  bool is_all_floating = true;

 private:
  void on_tensor(Tensor& tensor, Access /*access*/) override {
    settings(tensor.dtype(), tensor.shape(), tensor.strides(),
             tensor.layout().offset % kAlignedElements);
    is_all_floating &= is_floating(tensor.dtype());
  }
  void on_setting(int64_t bits) override { key.push_back(bits); }
};

std::optional<std::vector<int64_t>> problem_of(const Primitive& primitive) {
  const bool is_formula =
      is_one_of<prim::Map, prim::MapEach, prim::Reduce, prim::MapReduce, prim::RowPasses>(
          primitive);
  // A user's kernel has nothing to time, and must not be run on made-up values.
  if (is_formula || is_collective(primitive) || is_one_of<prim::CustomKernel>(primitive))
    return std::nullopt;
  Problem problem(primitive);
  const auto* region = std::get_if<prim::Region>(&primitive);
  const bool takes_zeros =
      problem.is_all_floating ||
      (region != nullptr && std::holds_alternative<prim::Matmul>(region->anchor));
  return takes_zeros ? std::optional(std::move(problem.key)) : std::nullopt;
}

Tensor zeros_laid_out_like(const Tensor& x, Device device) {
  Layout layout = x.layout();
  const int64_t first = first_element(layout);
  layout.offset -= first - first % kAlignedElements;
  return filled({first % kAlignedElements + layout.span() + 1}, 0, x.dtype(), device).alias(layout);
}

}  // namespace

std::set<std::vector<int64_t>> problems_of(const StepGraph& graph) {
  std::set<std::vector<int64_t>> problems;
  for (const Primitive& primitive : graph.primitives) {
    if (std::optional<std::vector<int64_t>> problem = problem_of(primitive))
      problems.insert(std::move(*problem));
  }
  return problems;
}

void warm_up_new_work(const StepGraph& graph, const std::set<std::vector<int64_t>>& known_problems,
                      Device device) {
  if (auto* compiler = service<KernelCompiler>(device)) compiler->compile(graph.primitives);
  std::set<std::vector<int64_t>> seen = known_problems;
  for (const Primitive& primitive : graph.primitives) {
    const std::optional<std::vector<int64_t>> problem = problem_of(primitive);
    if (!problem || !seen.insert(*problem).second) continue;
    Primitive trial = primitive;
    for_each_tensor(
        trial, [&](Tensor& x, Fields::Access /*access*/) { x = zeros_laid_out_like(x, device); });
    dispatch(std::move(trial));
  }
}

}  // namespace mezzo::capturing
