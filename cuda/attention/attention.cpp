#include <set>

#include "mezzo/core/copy.h"
#include "mezzo/core/services/service.h"
#include "mezzo/cuda/attention/cudnn_attention.h"
#include "mezzo/cuda/attention/short_attention.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

class Support : public prim::AttentionSupport {
 public:
  explicit Support(Device device) : gpu_(gpu_of(device)) {}

  bool accepts(const prim::AttentionInputs& inputs) override {
    // The kernels for short sequences gain more than it costs to repeat their keys.
    if (short_attention::suits(gpu_, inputs)) return inputs.heads_in_group() == 1;
    return cudnn::suits(gpu_, inputs) && is_worth_planning(inputs);
  }

 private:
  /// cuDNN takes as long to plan a new shape as to run it a thousand times. Where lengths keep
  /// changing, the general path is quicker, unless its scores would take too much memory.
  bool is_worth_planning(const prim::AttentionInputs& inputs) {
    constexpr int64_t kRoundLength = 64, kManyScores = 1 << 27;
    constexpr size_t kMostOddShapes = 16;
    const int64_t queries = inputs.queries(), keys = inputs.keys();
    if (queries % kRoundLength == 0 && keys % kRoundLength == 0) return true;
    if (inputs.sequences() * inputs.heads() * queries * keys >= kManyScores) return true;
    const std::scoped_lock lock(gpu_.mutex());
    if (odd_shapes_.size() < kMostOddShapes) odd_shapes_.emplace(queries, keys);
    return odd_shapes_.contains({queries, keys});
  }

  Gpu& gpu_;
  std::set<std::pair<int64_t, int64_t>> odd_shapes_;
};

const Offer<prim::AttentionSupport> kOffer(
    DeviceType::kCUDA, [](Device device) -> std::shared_ptr<prim::AttentionSupport> {
      return std::make_shared<Support>(device);
    });

bool has_aligned_rows(const Tensor& x) {
  const auto is_aligned = [&](int64_t stride) {
    return stride > 0 && stride * size_of(x.dtype()) % kWidestAccess == 0;
  };
  return address_of(x) % kWidestAccess == 0 && x.stride(3) == 1 &&
         std::all_of(x.strides().begin(), x.strides().end() - 1, is_aligned);
}

Tensor laid_out(const Tensor& x, const Shape& strides) {
  Tensor result = empty_strided(x.shape(), strides, x.dtype(), x.device());
  copy(result, x);
  return result;
}

void align_rows(std::initializer_list<Tensor*> tensors) {
  for (Tensor* x : tensors) {
    if (!has_aligned_rows(*x)) *x = laid_out(*x, contiguous_strides(x->shape()));
  }
}

}  // namespace

// A launcher that is no GPU only compiles Mezzo's own kernels, and has nothing to do for cuDNN's.
void run(Launcher& gpu, prim::Attention forward) {
  prim::AttentionInputs& inputs = forward.inputs;
  align_rows({&inputs.query, &inputs.key, &inputs.value});
  if (short_attention::suits(gpu, inputs)) return short_attention::run(gpu, forward);
  if (auto* real = dynamic_cast<Gpu*>(&gpu)) cudnn::run(*real, forward);
}

void run(Launcher& gpu, prim::AttentionBackward backward) {
  prim::AttentionInputs& inputs = backward.inputs;
  align_rows({&inputs.query, &inputs.key, &inputs.value, &backward.doutput});
  if (short_attention::suits(gpu, inputs)) return short_attention::run(gpu, backward);
  if (backward.doutput.strides() != backward.output.strides())
    backward.doutput = laid_out(backward.doutput, backward.output.strides());
  if (auto* real = dynamic_cast<Gpu*>(&gpu)) cudnn::run(*real, backward);
}

}  // namespace mezzo::cuda
