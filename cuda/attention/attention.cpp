#include <cudnn.h>

#include <map>
#include <set>

#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/services/service.h"
#include "mezzo/cuda/attention/cudnn_attention.h"
#include "mezzo/cuda/attention/flash_attention.h"
#include "mezzo/cuda/attention/short_attention.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/tuner.h"
#include "mezzo/lowering/attention_results.h"

namespace mezzo::cuda {
namespace {

bool has_aligned_strides(const Tensor& x) {
  const auto is_aligned = [&](int64_t stride) {
    return stride > 0 && stride * size_of(x.dtype()) % kWidestAccess == 0;
  };
  return x.stride(3) == 1 && std::all_of(x.strides().begin(), x.strides().end() - 1, is_aligned);
}

Tensor laid_out(const Tensor& x, const Shape& strides) {
  Tensor result = empty_strided(x.shape(), strides, x.dtype(), x.device());
  copy(result, x);
  return result;
}

void align_rows(std::initializer_list<Tensor*> tensors) {
  for (Tensor* x : tensors) {
    if (address_of(*x) % kWidestAccess != 0 || !has_aligned_strides(*x))
      *x = laid_out(*x, contiguous_strides(x->shape()));
  }
}

/// While it is this thread's recorder, new tensors get no memory and no primitive runs.
class DryRun : public Recorder {
  bool take(Primitive& /*primitive*/, Device /*device*/, const Hazards& /*hazards*/) override {
    return true;
  }
};

/// Makes the plans that the passes will use. Once the forward pass has run on cuDNN there is no
/// other way to its gradients, as only cuDNN knows which weights it has dropped.
bool plan_ahead(Gpu& gpu, prim::AttentionInputs inputs, bool with_backward) {
  const ActivityScope activity(Activity::kPreparing, "choose a kernel");
  DryRun dry_run;
  const Recorder::Scope scope(&dry_run);
  const Device device = gpu.device();
  const Tensor output = empty_heads(inputs.query.shape(), inputs.query),
               log_sums = empty({inputs.sequences(), inputs.heads(), inputs.queries(), 1}, kFloat32,
                                device);
  const Tensors grads = empty_gradients(inputs.query, inputs.key, inputs.value);
  for (Tensor* x : {&inputs.query, &inputs.key, &inputs.value}) {
    if (!has_aligned_strides(*x)) *x = empty(x->shape(), x->dtype(), device);
  }
  inputs.noise.tensor = empty({2}, kInt64, device);
  try {
    cudnn::plan(gpu, prim::Attention{inputs, output, log_sums});
    if (with_backward) {
      cudnn::plan(gpu, prim::AttentionBackward{inputs, output, log_sums, output, grads[0], grads[1],
                                               grads[2]});
    }
  } catch (const Unsupported&) {
    return false;
  } catch (const LibraryError&) {
    return false;
  }
  return true;
}

bool has_round_lengths(const prim::AttentionInputs& inputs) {
  constexpr int64_t kRoundLength = 64;
  return inputs.queries() % kRoundLength == 0 && inputs.keys() % kRoundLength == 0;
}

class Support : public prim::AttentionSupport {
 public:
  explicit Support(Device device) : gpu_(gpu_of(device)) {}

  bool accepts(const prim::AttentionInputs& inputs) override {
    // The kernels for short sequences gain more than it costs to repeat their keys.
    if (short_attention::suits(gpu_, inputs)) return inputs.heads_in_group() == 1;
    if (inputs.learns_mask) return false;
    return flash_attention::suits(gpu_, inputs) ||
           (cudnn::suits(gpu_, inputs) && is_worth_planning(inputs) && has_plans(inputs));
  }

 private:
  /// cuDNN takes as long to plan a new shape as to run it a thousand times. Where lengths keep
  /// changing, the general path is quicker, unless its scores would take too much memory.
  bool is_worth_planning(const prim::AttentionInputs& inputs) {
    constexpr int64_t kManyScores = 1 << 27;
    constexpr size_t kMostOddShapes = 16;
    const int64_t queries = inputs.queries(), keys = inputs.keys();
    if (has_round_lengths(inputs)) return true;
    if (inputs.sequences() * inputs.heads() * queries * keys >= kManyScores) return true;
    const std::scoped_lock lock(gpu_.mutex());
    if (odd_shapes_.size() < kMostOddShapes) odd_shapes_.emplace(queries, keys);
    return odd_shapes_.contains({queries, keys});
  }

  bool has_plans(const prim::AttentionInputs& inputs) {
    const bool with_backward = modes().grad_enabled;
    KernelKey key("attention", with_backward, are_deterministic_algorithms_enabled(),
                  inputs.is_causal, inputs.dropout_p, inputs.longest);
    for (const Tensor& x : {inputs.query, inputs.key, inputs.value, inputs.mask, inputs.starts}) {
      key.add(x.defined());
      for (int d = 0; x.defined() && d < x.dim(); ++d) key.add(x.dtype(), x.size(d), x.stride(d));
    }
    const GpuLock lock(gpu_);
    const auto found = planned_.find(key.bytes());
    if (found != planned_.end()) return found->second;
    return planned_.emplace(key.bytes(), plan_ahead(gpu_, inputs, with_backward)).first->second;
  }

  Gpu& gpu_;
  std::map<std::string, bool> planned_;
  std::set<std::pair<int64_t, int64_t>> odd_shapes_;
};

const Offer<prim::AttentionSupport> kOffer(
    DeviceType::kCUDA, [](Device device) -> std::shared_ptr<prim::AttentionSupport> {
      return std::make_shared<Support>(device);
    });

enum class Kernels : uint8_t { kShort, kFlash, kCudnn };

/// In the order of their expected speed. Each pass chooses for itself, so all must drop the same
/// weights. cuDNN would have to plan each odd length before it could compete.
std::vector<Kernels> candidates_for(const Launcher& gpu, const prim::AttentionInputs& inputs) {
  const bool is_short = short_attention::suits(gpu, inputs);
  std::vector<Kernels> found;
  if (is_short) found.push_back(Kernels::kShort);
  if (!inputs.learns_mask && flash_attention::suits(gpu, inputs)) found.push_back(Kernels::kFlash);
  const auto* real = dynamic_cast<const Gpu*>(&gpu);
  if (found.empty() || (!is_short && inputs.dropout_p == 0 && has_round_lengths(inputs) &&
                        real != nullptr && cudnn::suits(*real, inputs)))
    found.push_back(Kernels::kCudnn);
  return found;
}

void run_on_cudnn(Gpu& gpu, const prim::Attention& forward) { cudnn::run(gpu, forward); }
void run_on_cudnn(Gpu& gpu, prim::AttentionBackward backward) {
  if (backward.doutput.strides() != backward.output.strides())
    backward.doutput = laid_out(backward.doutput, backward.output.strides());
  cudnn::run(gpu, backward);
}

struct FastestAttention {
  std::map<std::string, size_t> by_problem;
};

/// A launcher that is no GPU only compiles Mezzo's own kernels.
template <class Pass>
void run_fastest(Launcher& gpu, const Pass& pass) {
  const prim::AttentionInputs& inputs = pass.inputs;
  const std::vector<Kernels> candidates = candidates_for(gpu, inputs);
  auto* real = dynamic_cast<Gpu*>(&gpu);
  const auto run_candidate = [&](size_t i) {
    if (candidates[i] == Kernels::kShort) short_attention::run(gpu, pass);
    if (candidates[i] == Kernels::kFlash) flash_attention::run(gpu, pass);
    if (candidates[i] == Kernels::kCudnn && real != nullptr) run_on_cudnn(*real, pass);
  };
  if (real == nullptr || candidates.size() == 1) return run_candidate(0);
  // Sizes are rounded, so that those of a changing batch are timed only a few times.
  const std::string problem =
      concat(Pass::kName, ' ', candidates[0] == Kernels::kShort ? 0 : cudnnGetVersion(), ' ',
             inputs.query.dtype(),
             Shape{power_of_two_from(inputs.sequences() * inputs.heads()),
                   power_of_two_from(inputs.queries()), power_of_two_from(inputs.keys()),
                   inputs.query.size(3)},
             Shape{inputs.mask.defined(), inputs.is_causal, inputs.dropout_p > 0,
                   are_deterministic_algorithms_enabled()});
  auto& known = real->state<FastestAttention>().by_problem;
  if (!known.contains(problem))
    known[problem] = fastest_candidate(*real, problem, candidates.size(), run_candidate);
  run_candidate(known[problem]);
}

}  // namespace

void run(Launcher& gpu, prim::Attention forward) {
  prim::AttentionInputs& inputs = forward.inputs;
  align_rows({&inputs.query, &inputs.key, &inputs.value});
  run_fastest(gpu, forward);
}

void run(Launcher& gpu, prim::AttentionBackward backward) {
  prim::AttentionInputs& inputs = backward.inputs;
  align_rows({&inputs.query, &inputs.key, &inputs.value, &backward.doutput});
  run_fastest(gpu, backward);
}

}  // namespace mezzo::cuda
