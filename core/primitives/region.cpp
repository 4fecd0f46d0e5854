#include "mezzo/core/primitives/region.h"

namespace mezzo::prim {
namespace {

Tensor& subject_of(Matmul& gemm) { return gemm.out; }
template <ConvolutionPass kPass>
Tensor& subject_of(Convolve<kPass>& convolution) {
  return convolution.result(kPass);
}
Tensor& subject_of(Resample& pool) { return pool.target; }
Tensor& subject_of(CrossEntropy& loss) { return loss.logits; }

}  // namespace

Tensor& Region::subject() {
  return std::visit([](auto& work) -> Tensor& { return subject_of(work); }, anchor);
}

const char* Region::name() const {
  return std::visit(
      []<class Work>(const Work& /*work*/) {
        static const std::string kJoined = concat(Work::kName, "_and_map");
        return kJoined.c_str();
      },
      anchor);
}

}  // namespace mezzo::prim
