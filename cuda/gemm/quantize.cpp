#include "mezzo/cuda/gemm/quantize.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/jit/tma.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

/// The host's side of the PanelCaster of cuda/gemm/quantize.cuh.
class CasterKernel {
 public:
  static constexpr int64_t kRows = 128, kColumns = 64;
  static constexpr int kThreads = 256, kLanes = 8;

  explicit CasterKernel(const prim::Quantize& work)
      : work_(work),
        formula_(work.stored.size(), work.formula, work.stored,
                 plain_loop(work.shape, work.formula, work.stored), {.least_lanes = kLanes}) {}

  const FormulaKernel& formula() const { return formula_; }
  int64_t panels_down() const { return ceil_div(work_.shape[0], kRows); }
  std::string type() const {
    return concat("PanelCaster<Formula, ", work_.casts[0].dtype() == kFloat8E5M2, ", ",
                  work_.casts.size(), ", ", work_.column_sums.size(), '>');
  }

  /// Both launches. The kernel's own arguments come before the caster's.
  void launch(Launcher& gpu, KernelKey key, const std::function<KernelSource()>& source, Grid grid,
              const Arguments& own, uint64_t guess) const {
    const int64_t casts = std::ssize(work_.casts), sums = std::ssize(work_.column_sums);
    key.add(work_.casts[0].dtype(), casts, sums);
    formula_.add_to(key);
    const Device device = work_.casts[0].scale.device();
    const Tensor notes = empty({casts, grid.blocks}, kInt64, device),
                 partials = empty({sums, panels_down(), work_.shape[1]}, kFloat32, device);
    for (const bool is_second : {false, true}) {
      Arguments arguments = own;
      arguments.add(is_second, static_cast<uint32_t>(guess * prim::Quantize::kMostCasts),
                    work_.shape[0], round_up(work_.shape[0], prim::Float8Matrix::kMultiple), notes,
                    partials);
      for (const auto& [values, transposed, scale] : work_.casts)
        arguments.add(values, transposed, scale);
      for (const Tensor& total : sums > 0 ? work_.column_sums : Tensors(1)) arguments.add(total);
      formula_.add_to(arguments);
      if (own.size() > 0) align_like_tensor_maps(arguments);
      gpu.launch(key, source, grid, arguments);
    }
  }

 private:
  const prim::Quantize& work_;
  FormulaKernel formula_;
};

/// TMA only moves bytes, so pairs of them pass for 16-bit elements.
Tensor as_byte_pairs(const Tensor& x) {
  return {x.storage(), kBFloat16,
          Layout{{x.size(0), x.size(1) / 2}, {x.stride(0) / 2, 1}, x.layout().offset / 2}};
}

/// The epilogue, which also stores the product if that is kept.
prim::Quantize whole_epilogue(const prim::ScaledRegion& region) {
  prim::Quantize work = region.epilogue;
  if (!region.keeps_product) return work;
  std::vector<Expr> results = substitute(*work.formula.program, Expr::input);
  results.insert(results.begin(), Expr::input(0));
  work.formula.program = &Program::compile(results);
  work.stored.insert(work.stored.begin(), region.anchor.gemm.out);
  return work;
}

}  // namespace

void launch_quantize(Launcher& gpu, const prim::Quantize& work, uint64_t guess) {
  const CasterKernel caster(work);
  // A thread holds the operands of four chunks in registers, beside all that it makes of them.
  const int64_t bytes = caster.formula().bytes_of_chunk(0) + 8 * std::ssize(work.casts);
  const int64_t together = std::clamp<int64_t>(128 / bytes, 1, 3);
  const int64_t panels = caster.panels_down() * ceil_div(work.shape[1], CasterKernel::kColumns);
  const int64_t rounds = ceil_div(panels, together * gpu.multiprocessors());
  const auto source = [&] {
    return KernelSource{include("quantize.cuh") + caster.formula().source(),
                        concat("quantize<", caster.type(), ", ", together, '>')};
  };
  caster.launch(gpu, KernelKey("quantize", together), source,
                {ceil_div(panels, rounds), CasterKernel::kThreads}, {}, guess);
}

bool launch_scaled_region(Launcher& gpu, const prim::ScaledRegion& region, uint64_t guess) {
  // As in cuda/gemm/scaled_gemm.cuh.
  constexpr int64_t kSide = 128, kBlockThreads = 544, kSharedMemory = 216 << 10;
  // More would not stay in registers while they are loaded ahead.
  constexpr int64_t kMostBytesOfChunk = 48;
  const prim::Matmul& gemm = region.anchor.gemm;
  const prim::Quantize work = whole_epilogue(region);
  const CasterKernel caster(work);
  if (gpu.architecture() != 90 || !region.anchor.fast_accumulation ||
      caster.formula().bytes_of_chunk(0) > kMostBytesOfChunk ||
      (gemm.bias.defined() && address_of(gemm.bias) % kWidestAccess != 0))
    return false;

  const auto source = [&] {
    return KernelSource{include("scaled_gemm.cuh") + caster.formula().source(),
                        concat("scaled_gemm<ScaledGemm<", caster.type(), ", ",
                               gemm.a.dtype() == kFloat8E5M2, ", ", kSharedMemory, ">>")};
  };
  Arguments own;
  own.add(gpu.tensor_map(as_byte_pairs(gemm.a), kSide),
          gpu.tensor_map(as_byte_pairs(views::transposed(gemm.b)), kSide), region.anchor.a_scale,
          region.anchor.b_scale, gemm.bias, gemm.a.size(1));
  const int64_t tiles = caster.panels_down() * ceil_div(work.shape[1], kSide);
  caster.launch(gpu, KernelKey("scaled_gemm", gemm.a.dtype()), source,
                {.blocks = std::min<int64_t>(tiles, gpu.multiprocessors()),
                 .threads = kBlockThreads,
                 .shared_bytes = kSharedMemory},
                own, guess);
  return true;
}

}  // namespace mezzo::cuda
