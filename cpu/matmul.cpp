#include <Eigen/Core>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

template <class T, int kOrder>
using MatrixView = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>,
                              Eigen::Unaligned, Eigen::OuterStride<>>;

bool has_rows(const Tensor& x) { return x.size(-1) == 1 || x.stride(-1) == 1; }
bool has_columns(const Tensor& x) { return x.size(-2) == 1 || x.stride(-2) == 1; }

/// In the compute type, with rows or columns of stride 1.
Tensor prepared(const Tensor& x) {
  const DType wide = compute_type(x.dtype());
  return has_rows(x) || has_columns(x) ? cast(x, wide) : packed(x, wide);
}

/// A rectangle of one matrix of a batch.
struct Tile {
  int64_t batch, row, rows, column, columns;
};

template <class T, int kOrder>
MatrixView<T, kOrder> view(const Tensor& x, const Tile& tile) {
  T* data = x.data<T>() + (x.dim() == 3 ? tile.batch * x.stride(0) : 0) + tile.row * x.stride(-2) +
            tile.column * x.stride(-1);
  return {data, tile.rows, tile.columns,
          Eigen::OuterStride<>(x.stride(kOrder == Eigen::RowMajor ? -2 : -1))};
}

template <class T, class Function>
void with_view(const Tensor& x, const Tile& tile, const Function& function) {
  has_rows(x) ? function(view<T, Eigen::RowMajor>(x, tile))
              : function(view<T, Eigen::ColMajor>(x, tile));
}

template <class T>
void multiply_tile(const prim::Matmul& matmul, const Tile& tile) {
  auto out = view<T, Eigen::RowMajor>(matmul.out, tile);
  if (!matmul.accumulate) out.setZero();
  if (matmul.bias.defined()) {
    out.rowwise() +=
        Eigen::Map<Eigen::RowVectorX<T>>(matmul.bias.data<T>() + tile.column, tile.columns);
  }
  const int64_t k = matmul.a.size(-1);
  with_view<T>(matmul.a, {tile.batch, tile.row, tile.rows, 0, k}, [&](const auto& a) {
    with_view<T>(matmul.b, {tile.batch, 0, k, tile.column, tile.columns},
                 [&](const auto& b) { out.noalias() += a * b; });
  });
}

void multiply(const prim::Matmul& matmul) {
  const Tensor& out = matmul.out;
  const int64_t batch = out.dim() == 3 ? out.size(0) : 1, m = out.size(-2), n = out.size(-1);
  constexpr int64_t kWorkGrain = 1 << 19, kLeastSide = 32;
  const int64_t work = m * n * matmul.a.size(-1);
  // Each matrix is cut along its longer side, so that less of the other operand is packed twice.
  const int64_t parts =
      std::max<int64_t>(1, std::min({ceil_div(get_num_threads(), batch), work / kWorkGrain,
                                     std::max(m, n) / kLeastSide}));
  parallel_for(batch * parts, kWorkGrain * parts / work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      Tile tile{task / parts, 0, m, 0, n};
      int64_t& first = m >= n ? tile.row : tile.column;
      int64_t& size = m >= n ? tile.rows : tile.columns;
      first = task % parts * size / parts;
      size = (task % parts + 1) * size / parts - first;
      (out.dtype() == kFloat64 ? multiply_tile<double> : multiply_tile<float>)(matmul, tile);
    }
  });
}

}  // namespace

void run(const prim::Matmul& matmul) {
  const DType wide = compute_type(matmul.out.dtype());
  prim::Matmul widened = matmul;
  widened.a = prepared(matmul.a);
  widened.b = prepared(matmul.b);
  if (matmul.bias.defined()) widened.bias = cast(matmul.bias, wide);
  if (matmul.out.dtype() != wide) {
    widened.out = matmul.accumulate ? packed(matmul.out, wide) : empty(matmul.out.shape(), wide);
  }
  multiply(widened);
  if (!widened.out.is(matmul.out)) copy(matmul.out, widened.out);
}

}  // namespace mezzo::cpu
