#include "mezzo/cuda/gemm/small_gemms.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"

namespace mezzo::cuda {
namespace {

bool has_aligned_lines(const Tensor& x) {
  const int along = x.stride(2) == 1 ? 2 : 1;
  const int64_t offsets = x.stride(0) | x.stride(3 - along) | x.size(along);
  return (address_of(x) | offsets * size_of(x.dtype())) % kWidestAccess == 0;
}

/// Offsets within a matrix, and a tile beyond it, are counted in 32 bits.
bool is_small_matrix(const Tensor& x) {
  constexpr int64_t kMostSpan = 1 << 24;
  return views::select(x, 0, 0).layout().span() < kMostSpan;
}

}  // namespace

bool suits_small_gemms(const prim::Matmul& gemm) {
  if (gemm.out.dim() != 3 || gemm.out.size(0) < 2 || !is_half(gemm.a.dtype()) ||
      gemm.bias.defined())
    return false;
  const std::array matrices = {gemm.a, gemm.b, gemm.out};
  return std::ranges::all_of(matrices, is_small_matrix) &&
         !std::ranges::all_of(matrices, has_aligned_lines);
}

void run_small_gemms(Launcher& gpu, const prim::Matmul& gemm) {
  const auto tile_for = [](int64_t size) {
    return std::clamp<int64_t>(power_of_two_from(size), 16, 64);
  };
  const Tensor &a = gemm.a, &out = gemm.out, b = views::transposed(gemm.b);
  // A block has two threads for each row, and needs one for each column.
  const int64_t columns = tile_for(b.size(1)), rows = std::max(tile_for(a.size(1)), columns / 2);
  const int64_t row_tiles = ceil_div(a.size(1), rows), column_tiles = ceil_div(b.size(1), columns);
  const auto along_k = [](const Tensor& x) { return x.stride(2) <= x.stride(1); };

  Arguments arguments;
  for (const Tensor& x : {a, b}) arguments.add(x, x.stride(0), x.stride(1), x.stride(2), x.size(1));
  arguments.add(a.size(2), row_tiles, column_tiles, out, out.stride(0), out.stride(1),
                gemm.accumulate);
  const auto source = [&] {
    return KernelSource{
        include("small_gemms.cuh"),
        concat("small_gemms<", source_type(a.dtype()), ", ", source_type(out.dtype()), ", ", rows,
               ", ", columns, ", ", std::boolalpha, along_k(a), ", ", along_k(b), '>')};
  };
  gpu.launch(
      KernelKey("small_gemms", a.dtype(), out.dtype(), rows, columns, along_k(a), along_k(b)),
      source, {out.size(0) * row_tiles * column_tiles, static_cast<int>(2 * rows)}, arguments);
}

}  // namespace mezzo::cuda
