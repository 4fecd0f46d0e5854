#include "mezzo/cuda/conv/convolution.h"

#include <bit>
#include <limits>
#include <map>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/conv/convolution_plan.h"
#include "mezzo/cuda/conv/depthwise.h"
#include "mezzo/cuda/conv/direct_convolution.h"
#include "mezzo/cuda/conv/halo_weight_gradient.h"
#include "mezzo/cuda/conv/implicit_gemm.h"
#include "mezzo/cuda/conv/sliding_depthwise.h"
#include "mezzo/cuda/jit/kernel_batch.h"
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
  std::string name;
  ConvolutionRunner run;
  /// Optional: launches or dispatches all but the library's part, for a KernelBatch.
  OwnKernels kernels;
  bool takes_epilogues = false;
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
      Choice choice = choose(name_of_problem(pass, c));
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

  std::map<std::vector<int64_t>, Entry> chosen_;
};

struct Convolutions {
  Choices<ConvolutionPlan> plans;
  Choices<std::vector<Method>> candidates;
  Choices<Method> methods;
  /// Of the problems that have no method yet.
  std::map<std::string, int> runs;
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
void run_on_library(Gpu& gpu, Pass pass, size_t plans_to_time, const Convolution& convolution) {
  run_fitted(pass, convolution, true, [&](const Convolution& c) {
    const auto choose = [&](const std::string& name) {
      return ConvolutionPlan(gpu, pass, c, name, is_worth_timing(c) ? plans_to_time : 1);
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
        {name, [=](const Convolution& problem) { rewrite.run(pass, problem, library); },
         [=](Launcher& /*batch*/, const Convolution& problem, const Formula& /*epilogue*/) {
           rewrite.run(pass, problem, [](const Convolution& /*rewritten*/) {});
         }});
  };
  if (const auto rewrite = SpaceToDepth::of(c, multiple); rewrite && c.input.size(1) <= kNarrow)
    add("space-to-depth", *rewrite, c.output.shape());
  for (const ConvolutionRewrite& rewrite : rewrites_of(c, multiple))
    add(rewrite.name, rewrite, rewrite.output);
  return methods;
}

Method own_method(Gpu& gpu, Pass pass, std::string name, const OwnKernels& kernels,
                  bool takes_epilogues) {
  const auto run = [&gpu, pass, kernels](const Convolution& problem) {
    run_fitted(pass, problem, false, [&](const Convolution& fitted) { kernels(gpu, fitted, {}); });
  };
  return {std::move(name), run, kernels, takes_epilogues};
}

std::optional<Method> direct_method(Gpu& gpu, Pass pass, const Convolution& c) {
  const std::optional<DirectTiling> tiling = DirectTiling::choose(gpu, pass, c);
  if (!tiling) return std::nullopt;
  return own_method(gpu, pass, "direct",
                    std::bind_front(&DirectConvolution::run, DirectConvolution(*tiling)), true);
}

Method depthwise_method(Gpu& gpu, Pass pass, const std::optional<SlidingTiling>& tiling) {
  const auto kernels = [=](Launcher& launcher, const Convolution& problem,
                           const Formula& /*epilogue*/) {
    tiling ? run_sliding_depthwise(launcher, *tiling, problem)
           : run_depthwise(launcher, pass, problem);
  };
  return own_method(gpu, pass, tiling ? "sliding" : "depthwise", kernels, false);
}

/// With no epilogue to save, only where cuDNN is weak: on narrow tiles, and strides backwards.
void add_implicit_methods(Gpu& gpu, Pass pass, const Convolution& c, std::vector<Method>& methods) {
  if (pass == Pass::kWeightGradient && suits_halo_weight_gradient(gpu, c)) {
    const auto kernels = [](Launcher& launcher, const Convolution& problem,
                            const Formula& /*epilogue*/) {
      run_halo_weight_gradient(launcher, problem);
    };
    methods.push_back(own_method(gpu, pass, "halo", kernels, false));
  }
  const bool is_strided = c.geometry.stride != Shape{1, 1, 1};
  for (const ImplicitTiling& tiling : ImplicitTiling::candidates(gpu, pass, c, {})) {
    const bool may_win =
        (tiling.halo && tiling.columns <= 2 * kNarrow) || (tiling.backward && is_strided);
    if (!may_win) continue;
    const auto kernels = [=](Launcher& launcher, const Convolution& problem,
                             const Formula& /*epilogue*/) {
      run_implicit_gemm(launcher, tiling, problem);
    };
    methods.push_back(own_method(gpu, pass, tiling.name(), kernels, false));
  }
}

/// The likeliest winner comes first, since it runs wherever nothing is timed.
std::vector<Method> all_methods(Gpu& gpu, Pass pass, const Convolution& c) {
  const Method library{"cuDNN", std::bind_front(run_on_library, std::ref(gpu), pass, kPlansToTime),
                       nullptr, false, true};
  const bool is_depthwise = suits_depthwise_kernels(c);
  if (!is_worth_timing(c)) return {is_depthwise ? depthwise_method(gpu, pass, {}) : library};

  const int64_t groups = c.geometry.groups;
  const auto [narrower, wider] = std::minmax({c.weight.size(1), c.weight.size(0) / groups});
  // cuDNN is weak on groups whose width is no power of two.
  const bool has_odd_groups = groups > 1 && !std::has_single_bit(static_cast<uint64_t>(narrower));
  // With wider groups, the direct kernels gain too little on a small problem to be worth compiling.
  const int64_t widest = !is_large(c) ? kThin : (has_odd_groups ? 4 * kNarrow : kNarrow);
  const std::optional<Method> direct =
      narrower <= widest ? direct_method(gpu, pass, c) : std::nullopt;
  const bool has_taps = c.weight.numel() > c.weight.size(0) * c.weight.size(1);
  if (direct && groups == 1 && has_taps && narrower <= kThin && wider <= kNarrow) return {*direct};

  const std::optional<SlidingTiling> sliding = SlidingTiling::of(gpu, pass, c);
  std::vector<Method> methods = is_depthwise ? std::vector{depthwise_method(gpu, pass, sliding)}
                                             : rewritten_methods(gpu, pass, c, library.run);
  const bool suits_library =
      narrower > 2 * kThin && c.input.size(1) % kThin == 0 && c.output.size(1) % kThin == 0;
  // For a depthwise volume, cuDNN launches a kernel for each channel.
  if (!is_depthwise || c.input.size(2) == 1)
    methods.insert(suits_library ? methods.begin() : methods.end(), library);
  if (c.is_pointwise() && groups == 1)
    methods.push_back({"gemm", std::bind_front(run_as_gemm, pass)});
  const bool is_likeliest =
      (narrower <= 2 * kThin && !sliding) || (has_odd_groups && wider <= 2 * kNarrow);
  if (direct) methods.insert(is_likeliest ? methods.begin() : methods.end(), *direct);
  if (is_large(c)) add_implicit_methods(gpu, pass, c, methods);
  return methods;
}

std::vector<Method> candidates_for(Gpu& gpu, Pass pass, const Convolution& c) {
  const auto list = [&](const std::string& /*name*/) { return all_methods(gpu, pass, c); };
  return gpu.state<Convolutions>().candidates.get(gpu, pass, c, list);
}

/// The other passes are likely to follow, and side by side they take no longer than this one.
void compile_candidates(Gpu& gpu, Pass pass, Convolution c) {
  // Real tensors would count as written, though nothing runs.
  for (Tensor* x : {&c.input, &c.weight, &c.output}) {
    const int64_t bytes = x->numel() * size_of(x->dtype());
    *x = Tensor(std::make_shared<Storage>(x->device(), bytes, nullptr, nullptr), x->dtype(),
                Layout{x->shape(), x->strides()});
  }
  KernelBatch batch(gpu);
  batch.add([&] { add_candidates(batch, gpu, pass, c); });
  if (batch.is_empty()) return;
  for (Pass other : {Pass::kInputGradient, Pass::kWeightGradient}) {
    if (pass == Pass::kOutput) batch.add([&] { add_candidates(batch, gpu, other, c); });
  }
  batch.compile();
}

Method fastest_method(Gpu& gpu, Pass pass, const Convolution& c, std::string name) {
  if (is_worth_timing(c)) compile_candidates(gpu, pass, c);
  const std::vector<Method> methods = candidates_for(gpu, pass, c);
  for (const Method& method : methods) name += concat(", ", method.name);
  // Every pass overwrites its result, so trials need no scratch copy of it.
  return methods[fastest_candidate(gpu, name, methods.size(),
                                   [&](size_t i) { methods[i].run(c); })];
}

const Method& method_for(Gpu& gpu, Pass pass, const Convolution& c) {
  const auto choose = [&](const std::string& name) { return fastest_method(gpu, pass, c, name); };
  return gpu.state<Convolutions>().methods.get(gpu, pass, c, choose);
}

/// On kernels that take any size.
void run_untuned(Gpu& gpu, Pass pass, const Convolution& c) {
  if (!suits_depthwise_kernels(c)) return run_on_library(gpu, pass, 1, c);
  run_fitted(pass, c, false, std::bind_front(run_depthwise, std::ref(gpu), pass));
}

/// Compiling and timing the candidates costs thousands of runs, and inputs whose sizes change from
/// batch to batch may never come again. So past a layer's first few, a size has to recur first.
bool repays_a_method(Gpu& gpu, Pass pass, const Convolution& c) {
  constexpr size_t kMostOfASize = 2;
  constexpr int kLeastRuns = 64;
  auto& known = gpu.state<Convolutions>();
  // The compilation of a captured step lists its problems' candidates, and those do recur.
  if (known.methods.find(pass, c) != nullptr || known.candidates.find(pass, c) != nullptr)
    return true;
  const std::string name = name_of_problem(pass, c);
  const std::string size_class =
      concat(static_cast<int>(pass), c.input.dtype(), c.weight.shape(), c.geometry.stride,
             c.geometry.dilation, power_of_two_from(c.input.numel()));
  if (known.runs.size() >= kMostProblems) known.runs.clear();
  return is_among_first(gpu, size_class, kMostOfASize, name) || ++known.runs[name] >= kLeastRuns;
}

}  // namespace

std::string name_of_problem(Pass pass, const Convolution& c) {
  constexpr std::array kPasses = {"output", "input gradient", "weight gradient"};
  return concat(
      "cuDNN ", cudnnGetVersion(), ' ', kPasses[static_cast<size_t>(pass)], ' ', c.input.dtype(),
      c.allow_tf32 ? " TF32 " : " ", c.input.shape(), " by ", c.weight.shape(), " stride ",
      c.geometry.stride, " padding ", c.geometry.padding, " dilation ", c.geometry.dilation,
      deterministic_convolutions() || are_deterministic_algorithms_enabled() ? " deterministic"
                                                                             : "");
}

bool needs_pieces(const Convolution& c) {
  return std::max(c.input.numel(), c.output.numel()) > kMostElements;
}

OwnKernels kernels_with_epilogue(Gpu& gpu, Pass pass, const Convolution& c) {
  // Passes may have made a problem that has never run, which then has its likeliest method.
  const Method* chosen = gpu.state<Convolutions>().methods.find(pass, c);
  const Method method = chosen != nullptr ? *chosen : candidates_for(gpu, pass, c)[0];
  return method.takes_epilogues ? method.kernels : nullptr;
}

void add_candidates(Launcher& batch, Gpu& gpu, Pass pass, const Convolution& c) {
  if (needs_pieces(c) || gpu.state<Convolutions>().methods.find(pass, c) != nullptr) return;
  for (const Method& method : candidates_for(gpu, pass, c)) {
    if (method.kernels) method.kernels(batch, c, {});
  }
}

bool rounds_weight_gradient(Gpu& gpu, const Convolution& convolution) {
  const Method* method = gpu.state<Convolutions>().methods.find(Pass::kWeightGradient, convolution);
  return method != nullptr && method->rounds;
}

void convolve(Gpu& gpu, Pass pass, const Convolution& convolution) {
  run_in_pieces(pass, convolution, kMostElements, [&](const Convolution& c) {
    repays_a_method(gpu, pass, c) ? method_for(gpu, pass, c).run(c) : run_untuned(gpu, pass, c);
  });
}

}  // namespace mezzo::cuda
