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
  int64_t panels(int64_t width) const { return panels_down() * ceil_div(work_.shape[1], width); }
  /// On one multiprocessor. A thread holds four chunks of the operands, and all that it makes of
  /// them.
  int64_t resident_blocks() const {
    return std::clamp<int64_t>(128 / (formula_.bytes_of_chunk(0) + 8 * std::ssize(work_.casts)), 1,
                               3);
  }
  std::string type() const {
    uint64_t streamed = 0;
    for (size_t slot = 0; slot < formula_.operands(); ++slot) {
      if (formula_.tensor(slot).defined() && formula_.is_aligned(slot))
        streamed |= uint64_t{1} << slot;
    }
    return concat("PanelCaster<Formula, ", streamed, "ULL, ", work_.casts[0].dtype() == kFloat8E5M2,
                  ", ", work_.casts.size(), ", ", work_.column_sums.size(), '>');
  }
  KernelKey with_formula(KernelKey key) const {
    formula_.add_to(key.add(work_.casts[0].dtype(), work_.casts.size(), work_.column_sums.size()));
    return key;
  }

  /// Takes what the first launch leaves for the second.
  void allocate(int64_t blocks) {
    const Device device = work_.casts[0].scale.device();
    notes_ = empty({std::ssize(work_.casts), blocks}, kInt64, device);
    partials_ =
        empty({std::ssize(work_.column_sums), panels_down(), work_.shape[1]}, kFloat32, device);
  }
  void add_to(Arguments& arguments, bool is_second, uint64_t guess) const {
    arguments.add(is_second, static_cast<uint32_t>(guess), work_.shape[0],
                  round_up(work_.shape[0], prim::Float8Matrix::kMultiple), notes_, partials_);
    for (const auto& [values, transposed, scale] : work_.casts)
      arguments.add(values, transposed, scale);
    for (const Tensor& total : work_.column_sums) arguments.add(total);
    if (work_.column_sums.empty()) arguments.add(0);
    formula_.add_to(arguments);
  }

 private:
  const prim::Quantize& work_;
  FormulaKernel formula_;
  Tensor notes_, partials_;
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

/// Work whose results are just its operands, as a part for each of them; other work as it is.
std::vector<prim::Quantize> independent_parts(const prim::Quantize& work) {
  const Program& program = *work.formula.program;
  if (!work.stored.empty() || !work.column_sums.empty() ||
      std::ranges::count(program.code(), Opcode::kInput, &Program::Instruction::opcode) !=
          std::ssize(program.code()))
    return {work};
  std::vector<prim::Quantize> parts;
  for (size_t i = 0; i < work.casts.size(); ++i) {
    const int operand = program.code()[program.results()[i]].arguments[0];
    parts.push_back({value_of(work.formula.operands[operand]), work.shape, {}, {work.casts[i]}});
  }
  return parts;
}

/// All have one kernel, and one shape.
void launch_together(Launcher& gpu, std::span<CasterKernel> casters, uint64_t guess) {
  const CasterKernel& first = casters[0];
  const int64_t count = std::ssize(casters), room = count > 1 ? round_up(count, 16) : 1;
  const int64_t resident = first.resident_blocks(), panels = first.panels(CasterKernel::kColumns);
  const int64_t rounds =
      ceil_div(panels, std::max<int64_t>(resident * gpu.multiprocessors() / count, 1));
  const Grid grid{ceil_div(panels, rounds), CasterKernel::kThreads, count};
  const auto source = [&] {
    return KernelSource{include("quantize.cuh") + first.formula().source(),
                        concat("quantize<", first.type(), ", ", room, ", ", resident, '>')};
  };
  for (CasterKernel& caster : casters) caster.allocate(grid.blocks);
  for (const bool is_second : {false, true}) {
    Arguments arguments;
    for (int64_t i = 0; i < count; ++i) casters[i].add_to(arguments, is_second, guess + i);
    arguments.resize(arguments.size() / count * room);
    gpu.launch(first.with_formula(KernelKey("quantize", room, resident)), source, grid, arguments);
  }
}

}  // namespace

void launch_quantize(Launcher& gpu, const prim::Quantize& work, uint64_t guess) {
  const std::vector<prim::Quantize> parts = independent_parts(work);
  std::vector<CasterKernel> casters(parts.begin(), parts.end());
  const auto form_of = [](const CasterKernel& x) { return x.with_formula(KernelKey("")).bytes(); };
  for (auto first = casters.begin(), end = first; first != casters.end(); first = end) {
    end = std::find_if(first + 1, casters.end(), [&](const CasterKernel& other) {
      return form_of(other) != form_of(*first);
    });
    launch_together(gpu, {first, end}, guess + (first - casters.begin()));
  }
}

bool launch_scaled_region(Launcher& gpu, const prim::ScaledRegion& region, uint64_t guess) {
  // As in cuda/gemm/scaled_gemm.cuh.
  constexpr int64_t kSide = 128, kBlockThreads = 640, kSharedMemory = 216 << 10;
  // More would not stay in registers while they are loaded ahead.
  constexpr int64_t kMostBytesOfChunk = 48;
  const prim::Matmul& gemm = region.anchor.gemm;
  const prim::Quantize work = whole_epilogue(region);
  CasterKernel caster(work);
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
  const Grid grid{.blocks = std::min<int64_t>(caster.panels(kSide), gpu.multiprocessors()),
                  .threads = kBlockThreads,
                  .shared_bytes = kSharedMemory};
  caster.allocate(grid.blocks);
  for (const bool is_second : {false, true}) {
    Arguments arguments = own;
    caster.add_to(arguments, is_second, guess);
    align_like_tensor_maps(arguments);
    gpu.launch(caster.with_formula(KernelKey("scaled_gemm", gemm.a.dtype())), source, grid,
               arguments);
  }
  return true;
}

}  // namespace mezzo::cuda
