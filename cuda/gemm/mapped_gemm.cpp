#include "mezzo/cuda/gemm/mapped_gemm.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/jit/tma.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

// As in cuda/gemm/mapped_gemm.cuh.
constexpr int64_t kTile = 128, kHalves = 2, kStep = 64, kLanes = 8, kGemmThreads = 544;
constexpr int64_t kSharedBytes = 202 << 10;
constexpr size_t kMostColumnSums = 2;
/// More would not stay in registers while they are loaded ahead.
constexpr int64_t kMostChunkBytes = 48;

bool suits_one_kernel(const Tensor& x) {
  return suits_tma(x) && x.numel() > 0 && x.numel() < int64_t{1} << 30;
}

}  // namespace

bool run_as_one_kernel(Launcher& gpu, const prim::Region& region) {
  const auto& gemm = std::get<prim::Matmul>(region.anchor);
  const bool by_rows = gemm.b.stride(1) == 1;
  const Tensor b = by_rows ? gemm.b : views::transposed(gemm.b);
  const int64_t rows = gemm.out.size(0), columns = gemm.out.size(1);
  if (gpu.architecture() != 90 || region.column_sums.size() > kMostColumnSums ||
      columns % kLanes != 0 ||
      !std::ranges::all_of(std::array{gemm.a, b, gemm.out}, suits_one_kernel) ||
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

  const int64_t down = ceil_div(rows, kTile), tiles = down * ceil_div(columns, kTile);
  const int64_t sums = std::ssize(region.column_sums);
  const Tensor partials =
      sums > 0 ? empty({sums, kHalves * down, columns}, kFloat32, gemm.out.device()) : Tensor();

  KernelKey key("mapped_gemm", by_rows, sums);
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{include("mapped_gemm.cuh") + kernel.source(),
                        concat("mapped_gemm<MappedGemm<Formula, ", source_type(b.dtype()), ", ",
                               by_rows, ", ", sums, ", ", kSharedBytes, ">>")};
  };
  Arguments arguments;
  arguments.add(gpu.tensor_map(gemm.a, kTile), gpu.tensor_map(b, by_rows ? kStep : kTile),
                gemm.bias, region.keeps_subject ? gemm.out : Tensor(), partials, rows,
                gemm.a.size(1));
  kernel.add_to(arguments);
  align_like_tensor_maps(arguments);
  gpu.launch(key, source,
             {.blocks = std::min<int64_t>(tiles, gpu.multiprocessors()),
              .threads = kGemmThreads,
              .shared_bytes = kSharedBytes},
             arguments);
  if (sums > 0) finish_column_sums(gpu, partials, region.column_sums);
  return true;
}

}  // namespace mezzo::cuda
