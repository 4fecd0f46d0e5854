#include "mezzo/cuda/conv/implicit_gemm.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/jit/tma.h"
#include "mezzo/lowering/relocation.h"

namespace mezzo::cuda {
namespace {

/// An epilogue or a prologue, as a loop over [groups, positions, channels].
class FlatFormula {
 public:
  /// Null if some tensor cannot be seen so. The first `given` operands are not loaded.
  static std::unique_ptr<FlatFormula> of(const Formula& formula, const Tensors& stored,
                                         const Shape& shape, size_t given, bool by_sample) {
    const int64_t groups = by_sample ? shape[0] : 1;
    const Shape flat{groups, shape.numel() / shape[1] / groups, shape[1]};
    bool possible = formula.compute == kFloat32 && (given == 0 || formula.program->reads(0));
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
    return possible ? std::make_unique<FlatFormula>(moved, outputs, flat, given) : nullptr;
  }

  FlatFormula(Formula formula, Tensors stored, const Shape& shape, size_t given)
      : formula_(std::move(formula)),
        stored_(std::move(stored)),
        kernel(stored_.size(), formula_, stored_, plain_loop(shape, formula_, stored_),
               {.least_lanes = ImplicitTiling::kLanes}),
        fixed(kernel.fixed_along(1, 2) >> given << given) {
    for (size_t slot = given; slot < kernel.operands(); ++slot) {
      if (((fixed >> slot) & 1U) != 0 || !kernel.tensor(slot).defined()) continue;
      streams_.emplace_back(slot, pieces);
      pieces +=
          ceil_div(ImplicitTiling::kLanes * size_of(kernel.tensor(slot).dtype()), kWidestAccess);
    }
  }

  /// Whether the operands that change can be copied in pieces, and the others fit in registers.
  bool suits_kernel() const {
    constexpr int64_t kMostFixedBytes = 192;
    const auto is_aligned = [&](const auto& stream) { return kernel.is_aligned(stream.first); };
    return std::ranges::all_of(streams_, is_aligned) &&
           kernel.bytes_of_chunk(~fixed) <= kMostFixedBytes;
  }

  /// Whether the operands that change lie just as the last output does.
  bool streams_like_output() const {
    return std::ranges::all_of(streams_, [&](const auto& stream) {
      return lie_alike(kernel.tensor(stream.first), stored_.back());
    });
  }

  /// More chunks at once hide more latency, but are more copies of the code.
  int64_t chunks_together() const {
    const size_t instructions = formula_.program->code().size();
    return instructions <= 6 && pieces == 0 ? 8 : (instructions <= 24 && pieces <= 3 ? 4 : 2);
  }

  /// The `Formula`, and the `Loads` of cuda/conv/streamed_operands.cuh, in a namespace.
  std::string source(const char* name) const {
    std::ostringstream out;
    out << "namespace " << name << " {\n"
        << kernel.source() << "struct Loads {\n  using Of = Formula;\n"
        << "  static constexpr int kPieces = " << pieces << ";\n"
        << "  static constexpr uint64 kFixed = " << fixed << "ULL;\n"
        << "  static void each_stream(auto& inputs, auto visit) {\n";
    for (const auto& [slot, piece] : streams_)
      out << "    visit(inputs.in" << slot << ", " << slot << ", " << piece << ");\n";
    return out.str() + "  }\n};\n}\n";
  }
  void add_to(KernelKey& key) const { kernel.add_to(key.add(fixed)); }

 private:
  Formula formula_;
  Tensors stored_;
  /// The operands that change from row to row: the slot of each, and the first of its pieces.
  std::vector<std::pair<size_t, int64_t>> streams_;

 public:
  FormulaKernel kernel;
  /// A bit for each operand that is the same in all rows of a group.
  uint64_t fixed;
  int64_t pieces = 0;
};

/// Those of a region. The prologue is null if there is none.
struct FlatFormulas {
  FlatFormulas(const prim::Region& region, bool by_sample)
      : epilogue(FlatFormula::of(region.epilogue, region.stored, region.subject().shape(), 1,
                                 by_sample)),
        suit_kernel(epilogue && epilogue->suits_kernel() && epilogue->kernel.is_aligned(0)) {
    if (!region.has_prologue()) return;
    const auto& [formula, outputs] = region.prologue;
    prologue = FlatFormula::of(formula, outputs, outputs[0].shape(), 0, by_sample);
    suit_kernel &= prologue && prologue->suits_kernel() && prologue->pieces > 0 &&
                   prologue->streams_like_output();
  }

  std::unique_ptr<FlatFormula> epilogue, prologue;
  bool suit_kernel;
};

constexpr size_t kMostRegionSums = 4;

/// The struct `Problem` for the kernel.
std::string implicit_problem(const ImplicitTiling& t, const prim::Convolution& c,
                             const FlatFormula& epilogue, const Tensors& sums, bool keeps) {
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
      << ", kSums = " << sums.size() << ", kSharedBytes = " << ImplicitTiling::kSharedBytes
      << ";\n};\n";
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
  if (!sums.empty() && sums.size() * size_of(sums[0].dtype()) > kMostRegionSums * sizeof(float))
    return {};
  for (const bool by_sample : {!sums.empty() && sums[0].size(0) > 1, true}) {
    const FlatFormulas flat(region, by_sample);
    if (!flat.suit_kernel) continue;
    return ImplicitTiling::candidates(
        gpu, pass, c,
        {by_sample, flat.epilogue->pieces, flat.prologue ? flat.prologue->pieces : 0});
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
                               implicit_problem(t, c, *flat.epilogue, sums, region.keeps_subject)),
                        concat("implicit_gemm<ImplicitGemm<Problem, epilogue::Loads, ",
                               flat.prologue ? concat("ImplicitPrologue<prologue::Loads, ",
                                                      t.prologue_ahead, ", ", has_whole_steps, '>')
                                             : "NoPrologue",
                               ">>")};
  };

  Arguments arguments = implicit_maps(gpu, t, c);
  for (size_t i = 0; i < kMostRegionSums; ++i) arguments.add(i < sums.size() ? sums[i] : Tensor());
  arguments.add(source_channels, t.target[0], t.target[1], t.target[2], t.target[3], t.groups,
                t.runs, t.tiles.numel() / t.groups);
  add_sizes(arguments, Loop{t.tiles}, 1);
  flat.epilogue->kernel.add_to(arguments);
  flat.prologue ? flat.prologue->kernel.add_to(arguments) : void(arguments.add(0));
  align_like_tensor_maps(arguments);
  gpu.launch(key, source,
             {.blocks = t.thread_blocks,
              .threads = kThreads,
              .shared_bytes = ImplicitTiling::kSharedBytes},
             arguments);
}

void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c) {
  using enum prim::ConvolutionPass;
  run_implicit_gemm(gpu, tiling, c,
                    tiling.backward
                        ? prim::Region{prim::Convolve<kInputGradient>{c}, value_of(c.input)}
                        : prim::Region{prim::Convolve<kOutput>{c}, value_of(c.output)});
}

}  // namespace mezzo::cuda
