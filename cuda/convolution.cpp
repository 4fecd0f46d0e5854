#include <limits>

#include "mezzo/core/backend.h"
#include "mezzo/core/convolution_rewrites.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/convolution_plan.h"
#include "mezzo/cuda/convolving.h"
#include "mezzo/cuda/depthwise.h"
#include "mezzo/cuda/tuner.h"

namespace mezzo::cuda {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// Below this many multiplications a convolution is all launch, and not worth timing.
constexpr int64_t kLeastWorkToTune = 1 << 22;
constexpr size_t kPlansToTime = 6, kMostProblems = 4096;
/// Many of cuDNN's kernels index with 32 bits.
constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();

struct Method {
  std::function<void(const Convolution&)> run;
  /// Whether it stores a weight's gradient in the input's dtype, and only then in the weight's.
  bool rounds = false;
};

/// The method that was chosen for each problem.
class Choices {
 public:
  template <class List>
  void run(Gpu& gpu, Pass pass, const Convolution& c, const char* stage, const List& list_methods) {
    const std::vector<int64_t> key = key_of(pass, c);
    auto found = chosen_.find(key);
    if (found == chosen_.end()) {
      const std::vector<Method> methods = list_methods();
      std::string name = concat("cuDNN ", cudnnGetVersion(), ' ', stage);
      for (int64_t entry : key) name += concat(' ', entry);
      // Every pass overwrites its result, so trials need no scratch copy of it.
      const size_t best =
          fastest_candidate(gpu, name, methods.size(), [&](size_t i) { methods[i].run(c); });
      if (chosen_.size() >= kMostProblems)
        std::erase_if(chosen_, [](const auto& entry) { return !entry.second.in_graph; });
      found = chosen_.emplace(key, Choice{methods[best]}).first;
    }
    if (is_capturing(gpu.stream().get())) found->second.in_graph = true;
    found->second.method.run(c);
  }

  /// Null until the problem has run.
  const Method* chosen(Pass pass, const Convolution& c) const {
    const auto found = chosen_.find(key_of(pass, c));
    return found == chosen_.end() ? nullptr : &found->second.method;
  }

 private:
  struct Choice {
    Method method;
    /// A plan owns what its kernels need, so it must outlive any graph that recorded them.
    bool in_graph = false;
  };

  static std::vector<int64_t> key_of(Pass pass, const Convolution& c) {
    std::vector<int64_t> key = {static_cast<int64_t>(pass), static_cast<int64_t>(c.input.dtype()),
                                c.allow_tf32, deterministic_convolutions()};
    for (const Shape* sizes : {&c.input.shape(), &c.weight.shape(), &c.geometry.stride,
                               &c.geometry.padding, &c.geometry.dilation}) {
      key.insert(key.end(), sizes->begin(), sizes->end());
    }
    return key;
  }

  std::map<std::vector<int64_t>, Choice> chosen_;
};

struct Convolutions {
  Choices plans, rewrites;
};

std::vector<Method> library_methods(Gpu& gpu, Pass pass, const Convolution& c) {
  const size_t most = c.multiplications() >= kLeastWorkToTune ? kPlansToTime : 1;
  std::vector<Method> methods;
  for (ConvolutionPlan& found : ConvolutionPlan::find(gpu, pass, c, most)) {
    methods.push_back({[&gpu, plan = std::make_shared<ConvolutionPlan>(std::move(found))](
                           const Convolution& problem) { plan->run(gpu, problem); }});
  }
  MEZZO_CHECK(!methods.empty(), "convolution: cuDNN has no kernel for input ", describe(c.input),
              " and weight ", c.weight.shape());
  return methods;
}

/// cuDNN wants aligned tensors of one dtype: no precompiled kernel stores its float32 sums.
void run_on_library(Gpu& gpu, Pass pass, const Convolution& c) {
  Convolution fitted = c;
  for (Tensor* x : {&fitted.input, &fitted.weight, &fitted.output}) {
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(x->data()) % ConvolutionPlan::kAlignment == 0;
    if (is_aligned && x->dtype() == c.input.dtype()) continue;
    *x = x == &fitted.result(pass) ? empty_like(*x, c.input.dtype()) : copy_of(*x);
  }
  gpu.state<Convolutions>().plans.run(gpu, pass, fitted, "plan",
                                      [&] { return library_methods(gpu, pass, fitted); });
  if (!fitted.result(pass).is(c.result(pass))) copy(c.result(pass), fitted.result(pass));
}

/// The problem as it is written, and any rewrites that might beat it.
std::vector<Method> all_methods(Gpu& gpu, Pass pass, const Convolution& c) {
  const Method library{
      [&gpu, pass](const Convolution& problem) { run_on_library(gpu, pass, problem); }, true};
  if (c.multiplications() < kLeastWorkToTune) return {library};
  std::vector<Method> methods;
  const DType dtype = c.input.dtype();
  if (is_half(dtype) || c.allow_tf32) {
    const int64_t multiple = backend(gpu.device()).row_multiple(dtype);
    for (const ConvolutionRewrite& rewrite : rewrites_of(c, multiple)) {
      if (std::max(rewrite.input.numel(), rewrite.output.numel()) > kMostElements) continue;
      methods.push_back(
          {[=](const Convolution& problem) { rewrite.run(pass, problem, library.run); }});
    }
  }
  methods.push_back(library);
  if (c.is_pointwise() && c.geometry.groups == 1)
    methods.push_back({[pass](const Convolution& problem) { run_as_product(pass, problem); }});
  return methods;
}

}  // namespace

bool rounds_weight_gradient(Gpu& gpu, const Convolution& convolution) {
  const Method* method =
      gpu.state<Convolutions>().rewrites.chosen(Pass::kWeightGradient, convolution);
  return method != nullptr && method->rounds;
}

void convolve(Gpu& gpu, Pass pass, const Convolution& convolution) {
  run_in_pieces(pass, convolution, kMostElements, [&](const Convolution& piece) {
    if (suits_depthwise_kernels(piece)) return run_depthwise(gpu, pass, piece);
    gpu.state<Convolutions>().rewrites.run(gpu, pass, piece, "rewrite",
                                           [&] { return all_methods(gpu, pass, piece); });
  });
}

}  // namespace mezzo::cuda
