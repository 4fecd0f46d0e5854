#include "mezzo/cuda/gemm/mapped_gemm.h"

#include "mezzo/cuda/jit/quick_math.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

// As in cuda/gemm/mapped_gemm.cuh.
constexpr int64_t kLanes = 8;
constexpr size_t kMostColumnSums = 2, kMostStreamed = 2;
/// More would not stay in registers while they are loaded ahead.
constexpr int64_t kMostChunkBytes = 64;

/// The `StreamedOperand`s: those that have an element of their own for each of the GEMM's.
Arguments streamed_operands(const FormulaKernel& kernel) {
  constexpr size_t kWordsOfEach = 3;
  Arguments arguments;
  for (size_t slot = 1; slot < kernel.operands(); ++slot) {
    const Tensor& x = kernel.tensor(slot);
    const int64_t stride = kernel.loop().strides[slot][0];
    if (x.defined() && kernel.is_aligned(slot) && stride > 0 && size_of(x.dtype()) > 1)
      arguments.add(x, stride * size_of(x.dtype()), size_of(x.dtype()));
  }
  arguments.resize(kMostStreamed * kWordsOfEach);
  return arguments;
}

}  // namespace

bool run_as_one_kernel(Launcher& gpu, const prim::Region& region, GemmTiling tiling,
                       const Tensor& rows_in_use) {
  const auto& gemm = std::get<prim::Matmul>(region.anchor);
  const GemmForm form(gemm.a, gemm.b, tiling);
  const int64_t rows = gemm.out.size(0), columns = gemm.out.size(1), k = gemm.a.size(1);
  if (!form.suits(gpu) || !suits_tma(gemm.out) || region.column_sums.size() > kMostColumnSums ||
      columns % kLanes != 0 || std::min({rows, columns, k}) == 0 ||
      std::max({rows, columns, k}) >= int64_t{1} << 30 ||
      (gemm.bias.defined() && address_of(gemm.bias) % kWidestAccess != 0))
    return false;

  const Formula& formula = region.epilogue;
  Tensors outputs = region.stored;
  outputs.insert(outputs.end(), region.column_sums.begin(), region.column_sums.end());
  const FormulaKernel kernel(region.stored.size(), formula, outputs,
                             plain_loop(gemm.out.shape(), formula, outputs));
  if (kernel.lanes() != kLanes || !formula.program->reads(0) ||
      kernel.bytes_of_chunk(0) > kMostChunkBytes)
    return false;

  const int64_t sums = std::ssize(region.column_sums);
  const Tensor partials = sums > 0 ? empty({sums, ceil_div(rows, GemmForm::kRows), columns},
                                           kFloat32, gemm.out.device())
                                   : Tensor();
  uint64_t ahead = 0;
  for (size_t slot = 1; slot < kernel.operands(); ++slot)
    ahead |= kernel.tensor(slot).defined() ? uint64_t{1} << slot : 0;
  KernelKey key("mapped_gemm", sums, region.keeps_subject);
  form.add_to(key);
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{
        include("mapped_gemm.cuh") + quick_source(kernel, region.stored),
        concat("mapped_gemm<Formula, ", form.source(), ", ", sums, ", ", region.keeps_subject, ", ",
               ahead, "ULL, ", GemmForm::kSharedBytes, '>')};
  };
  Arguments arguments = form.arguments(gpu);
  arguments.add(rows_in_use, gemm.bias, gemm.out, partials, rows, k, streamed_operands(kernel));
  kernel.add_to(arguments);
  align_like_tensor_maps(arguments);
  gpu.launch(key, source, form.grid(gpu), arguments);
  if (sums > 0) finish_column_sums(gpu, partials, region.column_sums);
  return true;
}

}  // namespace mezzo::cuda
