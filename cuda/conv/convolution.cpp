#include <future>
#include <limits>
#include <map>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/conv/convolution_plan.h"
#include "mezzo/cuda/conv/depthwise.h"
#include "mezzo/cuda/conv/direct_convolution.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/tuner.h"
#include "mezzo/lowering/space_to_depth.h"

namespace mezzo::cuda {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

constexpr size_t kPlansToTime = 8, kMostProblems = 4096;
/// Many of cuDNN's kernels index with 32 bits, and so do Mezzo's.
constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();
/// Numbers of channels. cuDNN's best kernels take 64 at a time: a narrow layer may be faster in
/// another way, and one that is also thin on one side always is.
constexpr int64_t kThin = 8, kNarrow = 32;

/// A smaller convolution is all launch.
bool is_worth_timing(const Convolution& c) {
  return c.multiplications() >= 1 << 22 || c.input.numel() + c.output.numel() >= 1 << 18;
}

bool is_large(const Convolution& c) {
  return c.multiplications() >= 1 << 28 || c.input.numel() + c.output.numel() >= 1 << 21;
}

struct Method {
  const char* name;
  ConvolutionRunner run;
  /// Optional.
  std::function<void(const Convolution&, const Formula&)> run_with_epilogue;
  /// Whether it stores a weight's gradient in the input's dtype, and only then in the weight's.
  bool rounds = false;
};

/// What was chosen for each problem.
template <class Choice>
class Choices {
 public:
  /// `choose` gets the problem's name, for the cache on disk.
  template <class Choose>
  const Choice& get(Gpu& gpu, Pass pass, const Convolution& c, const Choose& choose) {
    const std::vector<int64_t> key = key_of(pass, c);
    auto found = chosen_.find(key);
    if (found == chosen_.end()) {
      Choice choice = choose(name_of(pass, c));
      if (chosen_.size() >= kMostProblems)
        std::erase_if(chosen_, [](const auto& entry) { return !entry.second.in_graph; });
      found = chosen_.emplace(key, Entry{std::move(choice)}).first;
    }
    if (is_capturing(gpu.stream().get())) found->second.in_graph = true;
    return found->second.choice;
  }

  /// Null until the problem has run.
  const Choice* find(Pass pass, const Convolution& c) const {
    const auto found = chosen_.find(key_of(pass, c));
    return found == chosen_.end() ? nullptr : &found->second.choice;
  }

 private:
  struct Entry {
    Choice choice;
    /// A plan owns what its kernels need, so it must outlive any graph that recorded them.
    bool in_graph = false;
  };

  static std::vector<int64_t> key_of(Pass pass, const Convolution& c) {
    std::vector<int64_t> key = {static_cast<int64_t>(pass), static_cast<int64_t>(c.input.dtype()),
                                c.allow_tf32, deterministic_convolutions(),
                                are_deterministic_algorithms_enabled()};
    for (const Shape* sizes : {&c.input.shape(), &c.weight.shape(), &c.geometry.stride,
                               &c.geometry.padding, &c.geometry.dilation}) {
      key.insert(key.end(), sizes->begin(), sizes->end());
    }
    return key;
  }

  static std::string name_of(Pass pass, const Convolution& c) {
    constexpr std::array kPasses = {"output", "input gradient", "weight gradient"};
    return concat("cuDNN ", cudnnGetVersion(), ' ', kPasses[static_cast<size_t>(pass)], ' ',
                  c.input.dtype(), c.allow_tf32 ? " TF32 " : " ", c.input.shape(), " by ",
                  c.weight.shape(), " stride ", c.geometry.stride, " padding ", c.geometry.padding,
                  " dilation ", c.geometry.dilation,
                  deterministic_convolutions() ? " deterministic" : "");
  }

  std::map<std::vector<int64_t>, Entry> chosen_;
};

struct Convolutions {
  Choices<ConvolutionPlan> plans;
  Choices<Method> methods;
};

/// Runs on copies of the tensors that are not aligned, or with `one_dtype` not of the input's
/// dtype.
void run_fitted(Pass pass, const Convolution& c, bool one_dtype, const ConvolutionRunner& runner) {
  Convolution fitted = c;
  for (Tensor* x : {&fitted.input, &fitted.weight, &fitted.output}) {
    const DType dtype = one_dtype ? c.input.dtype() : x->dtype();
    if (address_of(*x) % cudnn::kAlignment == 0 && x->dtype() == dtype) continue;
    *x = x == &fitted.result(pass) ? empty_like(*x, dtype) : copy_of(*x);
  }
  runner(fitted);
  if (!fitted.result(pass).is(c.result(pass))) copy(c.result(pass), fitted.result(pass));
}

/// No precompiled kernel of cuDNN's stores its float32 sums.
void run_on_library(Gpu& gpu, Pass pass, const Convolution& convolution) {
  run_fitted(pass, convolution, true, [&](const Convolution& c) {
    const auto choose = [&](const std::string& name) {
      return ConvolutionPlan(gpu, pass, c, name, is_worth_timing(c) ? kPlansToTime : 1);
    };
    gpu.state<Convolutions>().plans.get(gpu, pass, c, choose).run(gpu, c);
  });
}

/// Rewritten volumes count towards peak memory, so they stay in proportion to the problem.
bool is_affordable(const Convolution& c, const Shape& input, const Shape& output) {
  constexpr int64_t kModest = 16 << 20;
  const int64_t most = std::max(kModest, 2 * (c.input.numel() + c.output.numel()));
  return std::max(input.numel(), output.numel()) <= std::min(most, kMostElements);
}

/// The methods that cuDNN runs in another shape.
std::vector<Method> rewritten_methods(Gpu& gpu, Pass pass, const Convolution& c,
                                      const ConvolutionRunner& library) {
  std::vector<Method> methods;
  if (!is_half(c.input.dtype()) && !c.allow_tf32) return methods;
  const int64_t multiple = backend(gpu.device()).row_multiple(c.input.dtype());
  const auto add = [&](const char* name, const auto& rewrite, const Shape& output) {
    if (!is_affordable(c, rewrite.input, output)) return;
    methods.push_back(
        {name, [=](const Convolution& problem) { rewrite.run(pass, problem, library); }});
  };
  if (const auto rewrite = SpaceToDepth::of(c, multiple); rewrite && c.input.size(1) <= kNarrow)
    add("space-to-depth", *rewrite, c.output.shape());
  for (const ConvolutionRewrite& rewrite : rewrites_of(c, multiple))
    add(rewrite.name, rewrite, rewrite.output);
  return methods;
}

/// Also compiles the kernels of the other passes, side by side, which takes no longer than one.
std::optional<Method> direct_method(Gpu& gpu, Pass pass, const Convolution& c) {
  std::optional<Method> method;
  std::vector<std::future<CompiledKernel>> compiling;
  for (Pass each : {Pass::kOutput, Pass::kInputGradient, Pass::kWeightGradient}) {
    const std::optional<DirectTiling> tiling = DirectTiling::choose(gpu, each, c);
    if (!tiling) continue;
    const DirectConvolution direct(*tiling);
    for (const KernelSource& kernel : direct.kernels())
      compiling.push_back(std::async(std::launch::async, compile, kernel, gpu.architecture()));
    if (each != pass) continue;
    const auto run = [&gpu, pass, direct](const Convolution& problem,
                                          const Formula& epilogue = {}) {
      run_fitted(pass, problem, false,
                 [&](const Convolution& fitted) { direct.run(gpu, fitted, epilogue); });
    };
    method = {"direct", run, run};
  }
  return method;
}

/// The likeliest winner comes first, since it runs wherever nothing is timed.
std::vector<Method> all_methods(Gpu& gpu, Pass pass, const Convolution& c) {
  const Method library{"cuDNN", std::bind_front(run_on_library, std::ref(gpu), pass), nullptr,
                       true};
  const Method depthwise{"depthwise", std::bind_front(run_depthwise, std::ref(gpu), pass)};
  const bool is_depthwise = suits_depthwise_kernels(c);
  if (!is_worth_timing(c)) return {is_depthwise ? depthwise : library};

  const int64_t groups = c.geometry.groups;
  const auto [narrower, wider] = std::minmax({c.weight.size(1), c.weight.size(0) / groups});
  // With wider groups, the direct kernels gain too little on a small problem to be worth compiling.
  const std::optional<Method> direct =
      narrower <= (is_large(c) ? kNarrow : kThin) ? direct_method(gpu, pass, c) : std::nullopt;
  const bool has_taps = c.weight.numel() > c.weight.size(0) * c.weight.size(1);
  if (direct && groups == 1 && has_taps && narrower <= kThin && wider <= kNarrow) return {*direct};

  std::vector<Method> methods =
      is_depthwise ? std::vector{depthwise} : rewritten_methods(gpu, pass, c, library.run);
  const bool suits_library =
      narrower > 2 * kThin && c.input.size(1) % kThin == 0 && c.output.size(1) % kThin == 0;
  // For a depthwise volume, cuDNN launches a kernel for each channel.
  if (!is_depthwise || c.input.size(2) == 1)
    methods.insert(suits_library ? methods.begin() : methods.end(), library);
  if (c.is_pointwise() && groups == 1)
    methods.push_back({"gemm", std::bind_front(run_as_gemm, pass)});
  if (direct) methods.insert(narrower <= 2 * kThin ? methods.begin() : methods.end(), *direct);
  return methods;
}

Method fastest_method(Gpu& gpu, Pass pass, const Convolution& c, std::string name) {
  const std::vector<Method> methods = all_methods(gpu, pass, c);
  for (const Method& method : methods) name += concat(", ", method.name);
  // Every pass overwrites its result, so trials need no scratch copy of it.
  return methods[fastest_candidate(gpu, name, methods.size(),
                                   [&](size_t i) { methods[i].run(c); })];
}

const Method& method_for(Gpu& gpu, Pass pass, const Convolution& c) {
  const auto choose = [&](const std::string& name) { return fastest_method(gpu, pass, c, name); };
  return gpu.state<Convolutions>().methods.get(gpu, pass, c, choose);
}

bool needs_pieces(const Convolution& c) {
  return std::max(c.input.numel(), c.output.numel()) > kMostElements;
}

}  // namespace

bool rounds_weight_gradient(Gpu& gpu, const Convolution& convolution) {
  const Method* method = gpu.state<Convolutions>().methods.find(Pass::kWeightGradient, convolution);
  return method != nullptr && method->rounds;
}

void convolve(Gpu& gpu, Pass pass, const Convolution& convolution) {
  run_in_pieces(pass, convolution, kMostElements,
                [&](const Convolution& c) { method_for(gpu, pass, c).run(c); });
}

bool applies_epilogues(Gpu& gpu, Pass pass, const Convolution& convolution) {
  // Each epilogue is another kernel to compile, which a small volume does not repay.
  constexpr int64_t kLeastElements = 1 << 19;
  if (convolution.result(pass).numel() < kLeastElements || needs_pieces(convolution)) return false;
  const GpuLock lock(gpu);
  if (gpu.state<Convolutions>().methods.find(pass, convolution) == nullptr) {
    // The problem has never run, and its own tensors have no memory to time it on.
    Convolution trial = convolution;
    for (Tensor* x : {&trial.input, &trial.weight, &trial.output}) fill(*x = empty_like(*x), 0);
    method_for(gpu, pass, trial);
  }
  return method_for(gpu, pass, convolution).run_with_epilogue != nullptr;
}

void convolve(Gpu& gpu, Pass pass, const Convolution& convolution, const prim::Region& region) {
  if (!needs_pieces(convolution) && region.epilogue.compute == kFloat32) {
    if (const auto run = method_for(gpu, pass, convolution).run_with_epilogue) {
      Convolution in_place = convolution;
      in_place.result(pass) = region.stored[0];
      return run(in_place, region.epilogue);
    }
  }
  convolve(gpu, pass, convolution);
  run_epilogue_apart(gpu, region);
}

}  // namespace mezzo::cuda
