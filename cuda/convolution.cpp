#include <limits>

#include "mezzo/core/backend.h"
#include "mezzo/core/convolution_rewrites.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/convolution_plan.h"
#include "mezzo/cuda/depthwise.h"
#include "mezzo/cuda/spatial.h"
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

using Method = std::function<void(const Convolution&)>;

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
          fastest_candidate(gpu, name, methods.size(), [&](size_t i) { methods[i](c); });
      if (chosen_.size() >= kMostProblems)
        std::erase_if(chosen_, [](const auto& entry) { return !entry.second.in_graph; });
      found = chosen_.emplace(key, Choice{methods[best]}).first;
    }
    if (is_capturing(gpu.stream().get())) found->second.in_graph = true;
    found->second.method(c);
  }

 private:
  struct Choice {
    Method method;
    /// A plan owns what its kernels need, so it must outlive any graph that recorded them.
    bool in_graph = false;
  };

  static std::vector<int64_t> key_of(Pass pass, const Convolution& c) {
    std::vector<int64_t> key = {static_cast<int64_t>(pass), static_cast<int64_t>(c.input.dtype()),
                                static_cast<int64_t>(c.weight.dtype()), c.allow_tf32,
                                deterministic_convolutions()};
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
    methods.emplace_back([&gpu, plan = std::make_shared<ConvolutionPlan>(std::move(found))](
                             const Convolution& problem) { plan->run(gpu, problem); });
  }
  if (!methods.empty()) return methods;
  MEZZO_CHECK(c.weight.dtype() != c.input.dtype(), "convolution: cuDNN has no kernel for input ",
              describe(c.input), " and weight ", c.weight.shape());

  // Without a kernel that stores its float32 sums, the weight's gradient is rounded on the way.
  const auto narrowed = [](Convolution problem) {
    problem.weight = empty_like(problem.weight, problem.input.dtype());
    return problem;
  };
  for (const Method& method : library_methods(gpu, pass, narrowed(c))) {
    methods.emplace_back([=](const Convolution& problem) {
      const Convolution narrow = narrowed(problem);
      method(narrow);
      copy(problem.weight, narrow.weight);
    });
  }
  return methods;
}

void run_on_library(Gpu& gpu, Pass pass, const Convolution& c) {
  Convolution aligned = c;
  for (Tensor* x : {&aligned.input, &aligned.weight, &aligned.output}) {
    if (reinterpret_cast<uintptr_t>(x->data()) % ConvolutionPlan::kAlignment == 0) continue;
    *x = x == &aligned.result(pass) ? empty_like(*x) : copy_of(*x);
  }
  gpu.state<Convolutions>().plans.run(gpu, pass, aligned, "plan",
                                      [&] { return library_methods(gpu, pass, aligned); });
  if (!aligned.result(pass).is(c.result(pass))) copy(c.result(pass), aligned.result(pass));
}

/// The problem as it is written, and any rewrites that might beat it.
std::vector<Method> all_methods(Gpu& gpu, Pass pass, const Convolution& c) {
  const Method library = [&gpu, pass](const Convolution& problem) {
    run_on_library(gpu, pass, problem);
  };
  if (c.multiplications() < kLeastWorkToTune) return {library};
  std::vector<Method> methods;
  const DType dtype = c.input.dtype();
  if (is_half(dtype) || c.allow_tf32) {
    const int64_t multiple = backend(gpu.device()).row_multiple(dtype);
    for (const ConvolutionRewrite& rewrite : rewrites_of(c, multiple)) {
      if (std::max(rewrite.input.numel(), rewrite.output.numel()) > kMostElements) continue;
      methods.emplace_back(
          [=](const Convolution& problem) { rewrite.run(pass, problem, library); });
    }
  }
  methods.push_back(library);
  if (c.is_pointwise() && c.geometry.groups == 1)
    methods.emplace_back([pass](const Convolution& problem) { run_as_product(pass, problem); });
  return methods;
}

}  // namespace

void convolve(Gpu& gpu, Pass pass, const Convolution& convolution) {
  run_in_pieces(pass, convolution, kMostElements, [&](const Convolution& piece) {
    if (suits_depthwise_kernels(piece)) return run_depthwise(gpu, pass, piece);
    gpu.state<Convolutions>().rewrites.run(gpu, pass, piece, "rewrite",
                                           [&] { return all_methods(gpu, pass, piece); });
  });
}

}  // namespace mezzo::cuda
