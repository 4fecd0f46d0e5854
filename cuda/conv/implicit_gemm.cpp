#include "mezzo/cuda/conv/implicit_gemm.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/jit/tma.h"

namespace mezzo::cuda {
namespace {

/// An epilogue as a loop over [groups, positions, channels].
class ImplicitEpilogue {
 public:
  static constexpr size_t kMostSums = 4;

  /// Null if some tensor cannot be seen so.
  static std::unique_ptr<ImplicitEpilogue> of(const Formula& formula, const Tensors& stored,
                                              bool by_sample) {
    const Shape& shape = formula.operands[0].tensor.shape();
    const int64_t groups = by_sample ? shape[0] : 1;
    const Shape flat{groups, shape.numel() / shape[1] / groups, shape[1]};
    bool possible = formula.compute == kFloat32 && formula.program->reads(0);
    const auto flatten = [&](Tensor& x) {
      const std::optional<Tensor> seen =
          views::try_reshape(views::permute(views::expand(x, shape), {0, 2, 3, 4, 1}), flat);
      possible &= seen.has_value();
      x = seen.value_or(x);
    };
    Formula moved = formula;
    Tensors outputs = stored;
    for (Operand& operand : moved.operands) {
      if (operand.is_tensor()) flatten(operand.tensor);
      possible &= operand.is_tensor() || operand.kind == Operand::Kind::kScalar;
    }
    std::ranges::for_each(outputs, flatten);
    return possible ? std::make_unique<ImplicitEpilogue>(moved, outputs, flat) : nullptr;
  }

  ImplicitEpilogue(Formula formula, Tensors stored, const Shape& shape)
      : formula_(std::move(formula)),
        stored_(std::move(stored)),
        kernel(stored_.size(), formula_, stored_, plain_loop(shape, formula_, stored_),
               {.least_lanes = ImplicitTiling::kLanes}),
        fixed(kernel.fixed_along(1, 2) & ~uint64_t{1}) {
    for (size_t slot = 1; slot < kernel.operands(); ++slot) {
      if (((fixed >> slot) & 1U) != 0 || !kernel.tensor(slot).defined()) continue;
      streams.emplace_back(slot, pieces);
      pieces +=
          ceil_div(ImplicitTiling::kLanes * size_of(kernel.tensor(slot).dtype()), kWidestAccess);
    }
  }

  /// Whether the operands that change can be copied in pieces, and the others fit in registers.
  bool suits_kernel() const {
    constexpr int64_t kMostFixedBytes = 192;
    const auto is_aligned = [&](const auto& stream) { return kernel.is_aligned(stream.first); };
    return kernel.is_aligned(0) && std::ranges::all_of(streams, is_aligned) &&
           kernel.bytes_of_chunk(~fixed) <= kMostFixedBytes;
  }

  /// More chunks at once hide more latency, but are more copies of the code.
  int64_t chunks_together() const {
    const size_t instructions = formula_.program->code().size();
    return instructions <= 6 && pieces == 0 ? 8 : (instructions <= 24 && pieces <= 3 ? 4 : 2);
  }

 private:
  Formula formula_;
  Tensors stored_;

 public:
  FormulaKernel kernel;
  /// A bit for each operand that is the same in all rows of a group.
  uint64_t fixed;
  /// The others: the slot of each, and the first of its pieces.
  std::vector<std::pair<size_t, int64_t>> streams;
  int64_t pieces = 0;
};

/// The struct `Problem` for the kernel.
std::string implicit_problem(const ImplicitTiling& t, const prim::Convolution& c,
                             const ImplicitEpilogue& epilogue, const Tensors& sums, bool keeps) {
  std::ostringstream out;
  out << "struct Problem {\n  using T = " << source_type(c.input.dtype())
      << ";\n  using Total = " << source_type(sums.empty() ? kFloat32 : sums[0].dtype()) << ";\n";
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    out << "  using " << "DHW"[a] << " = ImplicitAxis<" << t.backward << ", "
        << c.weight.size(a + 2) << ", " << c.geometry.stride[a] << ", " << c.geometry.padding[a]
        << ", " << c.geometry.dilation[a] << ", " << t.box[a + 1] << ">;\n";
  }
  out << "  static constexpr bool kBackward = " << t.backward << ", kHalo = " << t.halo
      << ", kBySample = " << t.by_sample << ", kKeeps = " << keeps
      << ";\n  static constexpr int kSamples = " << t.box[0] << ", kBlocks = " << t.blocks
      << ", kColumns = " << t.columns << ", kStep = " << t.step
      << ", kTapsTogether = " << t.taps_together << ", kSourceStages = " << t.source_stages
      << ", kWeightStages = " << t.weight_stages << ", kAhead = " << t.ahead
      << ", kTogether = " << std::min(epilogue.chunks_together(), t.columns / 16)
      << ", kPieces = " << epilogue.pieces << ", kSums = " << sums.size()
      << ", kSharedBytes = " << ImplicitTiling::kSharedBytes
      << ";\n  static constexpr uint64 kFixed = " << epilogue.fixed
      << "ULL;\n  static void each_stream(auto& inputs, auto visit) {\n";
  for (const auto& [slot, piece] : epilogue.streams)
    out << "    visit(inputs.in" << slot << ", " << slot << ", " << piece << ");\n";
  out << "  }\n};\n";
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

void launch_implicit_gemm(Launcher& gpu, const ImplicitTiling& t, const prim::Convolution& c,
                          const ImplicitEpilogue& epilogue, const Tensors& sums, bool keeps) {
  constexpr int kThreads = 384;
  KernelKey key("implicit_gemm", c.input.dtype(), t.backward, t.halo, t.by_sample, keeps, t.box[0],
                t.blocks, t.columns, t.step, t.taps_together, t.source_stages, t.weight_stages,
                t.ahead, epilogue.fixed, sums.size(), sums.empty() ? kFloat32 : sums[0].dtype());
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    key.add(c.weight.size(a + 2), c.geometry.stride[a], c.geometry.padding[a],
            c.geometry.dilation[a], t.box[a + 1]);
  }
  epilogue.kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{include("implicit_gemm.cuh") + epilogue.kernel.source() +
                            implicit_problem(t, c, epilogue, sums, keeps),
                        "implicit_gemm<ImplicitGemm<Formula, Problem>>"};
  };

  Arguments arguments = implicit_maps(gpu, t, c);
  for (size_t i = 0; i < ImplicitEpilogue::kMostSums; ++i)
    arguments.add(i < sums.size() ? sums[i] : Tensor());
  arguments.add((t.backward ? c.output : c.input).size(1), t.target[0], t.target[1], t.target[2],
                t.target[3], t.groups, t.runs, t.tiles.numel() / t.groups);
  add_sizes(arguments, Loop{t.tiles}, 1);
  epilogue.kernel.add_to(arguments);
  align_like_tensor_maps(arguments);
  gpu.launch(key, source,
             {.blocks = t.thread_blocks,
              .threads = kThreads,
              .shared_bytes = ImplicitTiling::kSharedBytes},
             arguments);
}

}  // namespace

std::vector<ImplicitTiling> implicit_tilings(const Launcher& gpu, prim::ConvolutionPass pass,
                                             const prim::Convolution& c,
                                             const prim::Region& region) {
  const Tensors& sums = region.column_sums;
  bool by_sample = !sums.empty() && sums[0].size(0) > 1;
  auto epilogue = ImplicitEpilogue::of(region.epilogue, region.stored, by_sample);
  if (!epilogue && !std::exchange(by_sample, true))
    epilogue = ImplicitEpilogue::of(region.epilogue, region.stored, by_sample);
  if (!epilogue || !epilogue->suits_kernel() ||
      (!sums.empty() &&
       sums.size() * size_of(sums[0].dtype()) > ImplicitEpilogue::kMostSums * sizeof(float)))
    return {};
  return ImplicitTiling::candidates(gpu, pass, c, {by_sample, epilogue->pieces});
}

void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c,
                       const prim::Region& region) {
  const auto epilogue = ImplicitEpilogue::of(region.epilogue, region.stored, tiling.by_sample);
  launch_implicit_gemm(gpu, tiling, c, *epilogue, region.column_sums, region.keeps_subject);
}

void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c) {
  const Formula itself = value_of(tiling.backward ? c.input : c.output);
  launch_implicit_gemm(gpu, tiling, c, *ImplicitEpilogue::of(itself, {}, false), {}, true);
}

}  // namespace mezzo::cuda
