#include "mezzo/core/primitives/region.h"

#include "mezzo/core/views.h"

namespace mezzo::prim {
namespace {

Tensor& subject_of(Matmul& gemm) { return gemm.out; }
template <ConvolutionPass kPass>
Tensor& subject_of(Convolve<kPass>& convolution) {
  return convolution.result(kPass);
}
Tensor& subject_of(Resample& pool) { return pool.target; }
Tensor& subject_of(CrossEntropy& loss) { return loss.logits; }

constexpr int kPartsDim = 2;
bool has_parts(const Tensor& sums) { return sums.dim() > kPartsDim; }

}  // namespace

Tensor& Region::subject() {
  return std::visit([](auto& work) -> Tensor& { return subject_of(work); }, anchor);
}

Map Region::clear_spare_parts() const {
  Map map;
  for (const Tensor& sums : column_sums) {
    if (has_parts(sums) && sums.size(kPartsDim) > 1)
      map.outputs.push_back(views::slice(sums, kPartsDim, 1, sums.size(kPartsDim) - 1));
  }
  if (!map.outputs.empty())
    map.formula.program = &Program::compile(std::vector(map.outputs.size(), Expr(0)));
  return map;
}

MapReduce Region::sum_into_first_parts() const {
  Reduce reduce{Reduction::kSum, epilogue, subject().shape(), column_sums};
  for (Tensor& sums : reduce.outputs) {
    if (has_parts(sums)) sums = views::slice(sums, kPartsDim, 0, 1);
    if (sums.dtype() == kFloat64) reduce.formula.compute = kFloat64;
  }
  return {reduce, stored};
}

const char* Region::name() const {
  return std::visit(
      [this]<class Work>(const Work& /*work*/) {
        static const std::string kJoined = concat(Work::kName, "_and_map"),
                                 kBetween = concat(Work::kName, "_between_maps");
        return (has_prologue() ? kBetween : kJoined).c_str();
      },
      anchor);
}

}  // namespace mezzo::prim
