#include "mezzo/cuda/conv/sliding_depthwise.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/conv/flat_formula.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

/// What the kernels of all passes share: a key, the members of `Problem`, and `SlidingArguments`.
class SlidingProblem {
 public:
  SlidingProblem(const SlidingTiling& tiling, const prim::Convolution& c)
      : t_(tiling), c_(c), backward_(tiling.pass == prim::ConvolutionPass::kInputGradient) {}

  KernelKey key() const {
    KernelKey key("sliding_depthwise", t_.pass, c_.input.dtype(), c_.input.size(1), t_.lanes,
                  t_.packs, t_.strip, has_whole_strips());
    for (const int a : {1, 2})
      key.add(c_.weight.size(a + 2), c_.geometry.stride[a], c_.geometry.padding[a]);
    return key;
  }

  std::string members() const {
    std::ostringstream out;
    out << "  using T = " << source_type(c_.input.dtype()) << ";\n";
    for (const int a : {1, 2}) {
      out << "  using " << "DHW"[a] << " = SlidingAxis<" << backward_ << ", "
          << c_.weight.size(a + 2) << ", " << c_.geometry.stride[a] << ", "
          << c_.geometry.padding[a] << ">;\n";
    }
    out << "  static constexpr int kChannels = " << c_.input.size(1) << ", kLanes = " << t_.lanes
        << ", kPacks = " << t_.packs << ", kStrip = " << t_.strip
        << ", kThreads = " << SlidingTiling::kThreads
        << ", kResidents = " << SlidingTiling::kResidents
        << ";\n  static constexpr bool kWholeStrips = " << has_whole_strips() << ";\n";
    return out.str();
  }

  /// `other` is the weight, or for its gradient that of the output.
  Arguments arguments(const Tensor& other) const {
    const Tensor& source = backward_ ? c_.output : c_.input;
    Arguments arguments;
    arguments.add(source, other, source.size(3), source.size(4), target().size(3), target().size(4),
                  t_.strips, t_.runs, t_.run, t_.items, t_.parts);
    return arguments;
  }

  Grid grid() const { return {t_.blocks(), SlidingTiling::kThreads}; }

 private:
  const Tensor& target() const { return backward_ ? c_.input : c_.output; }
  bool has_whole_strips() const { return target().size(4) % t_.strip == 0; }

  const SlidingTiling& t_;
  const prim::Convolution& c_;
  bool backward_;
};

void run_sliding_weight_gradient(Launcher& gpu, const SlidingTiling& tiling,
                                 const prim::Convolution& c) {
  const SlidingProblem problem(tiling, c);
  const auto source = [&] {
    return KernelSource{concat(include("sliding_weight_gradient.cuh"), "struct Problem {\n",
                               problem.members(), "};\n"),
                        "sliding_weight_gradient<Problem>"};
  };
  const Tensor partials = empty({tiling.parts, c.weight.numel()}, kFloat32, c.input.device());
  gpu.launch(problem.key(), source, problem.grid(), problem.arguments(c.output).add(partials));
  add_up_parts(gpu, partials, views::reshape(c.weight, {c.weight.numel()}));
}

}  // namespace

void run_sliding_depthwise(Launcher& gpu, const SlidingTiling& tiling, const prim::Convolution& c,
                           const prim::Region& region) {
  const SlidingProblem problem(tiling, c);
  const auto epilogue = FlatFormula::of_epilogue(region, true, tiling.lanes);
  KernelKey key = problem.key();
  key.add(region.keeps_subject, region.column_sums.size()).add_text(type_of_sums(region));
  epilogue->add_to(key);
  const auto source = [&] {
    return KernelSource{
        concat(include("sliding_depthwise.cuh"), epilogue->source("epilogue"), "struct Problem {\n",
               problem.members(), "  using Total = ", type_of_sums(region),
               ";\n  static constexpr int kSums = ", region.column_sums.size(),
               ";\n  static constexpr bool kKeeps = ", region.keeps_subject, ";\n};\n"),
        "sliding_depthwise<Problem, epilogue::Loads>"};
  };
  Arguments arguments = problem.arguments(c.weight);
  add_partials(arguments.add(c.input.size(2)), region);
  epilogue->kernel().add_slots_to(arguments);
  gpu.launch(key, source, problem.grid(), arguments);
}

void run_sliding_depthwise(Launcher& gpu, const SlidingTiling& tiling, const prim::Convolution& c) {
  if (tiling.pass == prim::ConvolutionPass::kWeightGradient)
    return run_sliding_weight_gradient(gpu, tiling, c);
  run_sliding_depthwise(gpu, tiling, c, region_of_pass(tiling.pass, c));
}

}  // namespace mezzo::cuda
