#include "mezzo/cuda/conv/implicit_gemm.h"

#include "mezzo/cuda/conv/flat_formula.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/jit/tma.h"

namespace mezzo::cuda {
namespace {

/// Whether a formula's streams can be copied in pieces, and its other operands fit in registers.
bool suits_implicit_gemm(const FlatFormula* formula) {
  constexpr int64_t kMostFixedBytes = 192;
  return formula != nullptr && formula->has_aligned_streams() &&
         formula->fixed_bytes() <= kMostFixedBytes;
}

/// Those of a region. The prologue is null if there is none.
struct FlatFormulas {
  FlatFormulas(const prim::Region& region, bool by_sample)
      : epilogue(FlatFormula::of_epilogue(region, by_sample, ImplicitTiling::kLanes)),
        suit_kernel(suits_implicit_gemm(epilogue.get()) && epilogue->kernel().is_aligned(0)) {
    if (!region.has_prologue()) return;
    prologue = FlatFormula::of_prologue(region, by_sample, ImplicitTiling::kLanes);
    suit_kernel &= suits_implicit_gemm(prologue.get()) && prologue->pieces() > 0 &&
                   prologue->streams_lie_like_last_output();
  }

  std::unique_ptr<FlatFormula> epilogue, prologue;
  bool suit_kernel;
};

/// More chunks at once hide more latency, but are more copies of the code.
int64_t chunks_at_once(const FlatFormula& epilogue) {
  if (epilogue.instructions() <= 6 && epilogue.pieces() == 0) return 8;
  return epilogue.instructions() <= 24 && epilogue.pieces() <= 3 ? 4 : 2;
}

/// The struct `Problem` for the kernel.
std::string implicit_problem(const ImplicitTiling& t, const prim::Convolution& c,
                             const FlatFormula& epilogue, const prim::Region& region) {
  std::ostringstream out;
  out << "struct Problem {\n  using T = " << source_type(c.input.dtype())
      << ";\n  using Total = " << type_of_sums(region) << ";\n";
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    out << "  using " << "DHW"[a] << " = ImplicitAxis<" << t.backward << ", "
        << c.weight.size(a + 2) << ", " << c.geometry.stride[a] << ", " << c.geometry.padding[a]
        << ", " << c.geometry.dilation[a] << ", " << t.box[a + 1] << ">;\n";
  }
  out << "  static constexpr bool kBackward = " << t.backward << ", kHalo = " << t.halo
      << ", kBySample = " << t.by_sample << ", kKeeps = " << region.keeps_subject
      << ";\n  static constexpr int kSamples = " << t.box[0] << ", kBlocks = " << t.blocks
      << ", kColumns = " << t.columns << ", kStep = " << t.step
      << ", kTapsTogether = " << t.taps_together << ", kSourceStages = " << t.source_stages
      << ", kWeightStages = " << t.weight_stages << ", kAhead = " << t.ahead
      << ", kTogether = " << std::min(chunks_at_once(epilogue), t.columns / 16)
      << ", kSums = " << region.column_sums.size()
      << ", kSharedBytes = " << ImplicitTiling::kSharedBytes << ";\n};\n";
  return out.str();
}

Arguments implicit_maps(const Launcher& gpu, const ImplicitTiling& t, const prim::Convolution& c) {
  const auto dense = [](const Tensor& x, const Shape& shape) {
    return x.alias({shape, contiguous_strides(shape), x.layout().offset});
  };
  const Tensor& source = t.backward ? c.output : c.input;
  Shape sizes = t.source, box = t.box, steps = Shape::filled(5, 1);
  sizes.push_back(source.size(1));
  box.push_back(t.step);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    if (t.halo) box[a + 1] += (c.weight.size(a + 2) - 1) * c.geometry.dilation[a];
    if (!t.backward) steps[a + 1] = c.geometry.stride[a];
  }
  const int64_t outputs = c.weight.size(0), inputs = c.weight.size(1);
  const Shape of_tap = t.backward ? Shape{t.step, 1, std::min(t.columns, kPanelColumns)}
                                  : Shape{t.columns, 1, t.step};
  Arguments maps;
  maps.add(gpu.box_map(dense(source, sizes), box, steps),
           gpu.box_map(dense(c.weight, {outputs, c.weight.numel() / outputs / inputs, inputs}),
                       of_tap, {1, 1, 1}));
  return maps;
}

}  // namespace

std::vector<ImplicitTiling> implicit_tilings(const Launcher& gpu, prim::ConvolutionPass pass,
                                             const prim::Convolution& c,
                                             const prim::Region& region) {
  const Tensors& sums = region.column_sums;
  if (!has_few_sums(region)) return {};
  for (const bool by_sample : {!sums.empty() && sums[0].size(0) > 1, true}) {
    const FlatFormulas flat(region, by_sample);
    if (!flat.suit_kernel) continue;
    return ImplicitTiling::candidates(
        gpu, pass, c,
        {by_sample, flat.epilogue->pieces(), flat.prologue ? flat.prologue->pieces() : 0});
  }
  return {};
}

void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& t, const prim::Convolution& c,
                       const prim::Region& region) {
  constexpr int kThreads = 384;
  const FlatFormulas flat(region, t.by_sample);
  const Tensors& sums = region.column_sums;
  const int64_t source_channels = (t.backward ? c.output : c.input).size(1);
  const bool has_whole_steps = source_channels % t.step == 0;
  KernelKey key("implicit_gemm", c.input.dtype(), t.backward, t.halo, t.by_sample,
                region.keeps_subject, t.box[0], t.blocks, t.columns, t.step, t.taps_together,
                t.source_stages, t.weight_stages, t.ahead, t.prologue_ahead,
                flat.prologue && has_whole_steps, sums.size(),
                sums.empty() ? kFloat32 : sums[0].dtype());
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    key.add(c.weight.size(a + 2), c.geometry.stride[a], c.geometry.padding[a],
            c.geometry.dilation[a], t.box[a + 1]);
  }
  flat.epilogue->add_to(key);
  if (flat.prologue) flat.prologue->add_to(key);
  const auto source = [&] {
    return KernelSource{concat(include("implicit_gemm.cuh"), flat.epilogue->source("epilogue"),
                               flat.prologue ? flat.prologue->source("prologue") : "",
                               implicit_problem(t, c, *flat.epilogue, region)),
                        concat("implicit_gemm<ImplicitGemm<Problem, epilogue::Loads, ",
                               flat.prologue ? concat("ImplicitPrologue<prologue::Loads, ",
                                                      t.prologue_ahead, ", ", has_whole_steps, '>')
                                             : "NoPrologue",
                               ">>")};
  };

  Arguments arguments = implicit_maps(gpu, t, c);
  add_partials(arguments, region);
  arguments.add(source_channels, t.target[0], t.target[1], t.target[2], t.target[3], t.groups,
                t.runs, t.tiles.numel() / t.groups);
  add_sizes(arguments, Loop{t.tiles}, 1);
  flat.epilogue->kernel().add_to(arguments);
  flat.prologue ? flat.prologue->kernel().add_to(arguments) : void(arguments.add(0));
  align_like_tensor_maps(arguments);
  gpu.launch(key, source,
             {.blocks = t.thread_blocks,
              .threads = kThreads,
              .shared_bytes = ImplicitTiling::kSharedBytes},
             arguments);
}

void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c) {
  using enum prim::ConvolutionPass;
  run_implicit_gemm(gpu, tiling, c, region_of_pass(tiling.backward ? kInputGradient : kOutput, c));
}

}  // namespace mezzo::cuda
