// Gathers, scatters and their fusions against their CPU twins. Values are small integers, whose
// sums are exact in any order.

#include "mezzo/core/lookup.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives/indexed_map.h"
#include "mezzo/ops/gather.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

Tensor small_integers(const Shape& shape, DType dtype) { return randint(-2, 3, shape).to(dtype); }

TEST(CudaTwin, LookupsMoveRowsAndElements) {
  struct Case {
    int64_t size, entries, width;
    DType dtype;
  };
  // Vectors; few and many additions to 16 bits; odd rows; a target that is copied.
  for (const auto& [size, entries, width, dtype] : {Case{900, 2200, 256, kFloat32},
                                                    {900, 100, 66, kBFloat16},
                                                    {40, 100, 16, kFloat16},
                                                    {50, 2000, 77, kFloat64},
                                                    {3, 9000, 12, kFloat32}}) {
    SCOPED_TRACE(concat(size, " rows of ", width));
    const Tensors inputs = {small_integers({size, width}, dtype),
                            randint(0, size, {entries}, kInt32), randint(0, width, {size, 5})};
    expect_twins(inputs, 0, [](const Tensors& x) {
      const Tensor rows = index_select(x[0], 0, x[1]), elements = gather(x[0], 1, x[2]);
      return Tensors{rows, elements, index_add_(copy_of(x[0]), 0, x[1], rows),
                     index_copy_(x[0] * 0, 0, x[1], rows),
                     scatter_add_(copy_of(x[0]), 1, x[2], elements)};
    });
  }
}

TEST(CudaTwin, LookupsMoveRowsBetweenLayouts) {
  const Tensors inputs = {small_integers({200, 300}, kFloat32), randint(0, 300, {700}),
                          small_integers({700, 200}, kFloat32)};
  expect_twins(inputs, 0, [](const Tensors& x) {
    const Tensor table = x[0].transpose(0, 1);
    return Tensors{gathered(table, {"test", 0, slice_positions(x[1], table.shape(), 0)}),
                   index_add_(table, 0, x[1], x[2])};
  });
}

TEST(CudaTwin, LookupsFuseWithMapsAndEachOther) {
  // The larger one sorts its entries, of which many go to one row.
  for (const int64_t edges : {1000, 130'001}) {
    constexpr int64_t kNodes = 500, kWidth = 132;
    const Tensors inputs = {small_integers({kNodes, kWidth}, kBFloat16),
                            small_integers({edges, 1}, kFloat32), randint(-kNodes, kNodes, {edges}),
                            maximum(randint(-99, kNodes, {edges}, kInt32), -1)};
    expect_twins(inputs, 0, [](const Tensors& x) {
      const auto rows_at = [&](const Tensor& positions) {
        return prim::Lookup{"test", 0, slice_positions(positions, x[0].shape(), 0), true};
      };
      const Tensor sums = copy_of(x[0], kFloat32);
      const auto message = [](Expr from, Expr to, Expr weight) { return (from - to) * weight; };
      dispatch(prim::IndexedMap{{formula(message, x[0], x[0], x[1]), {sums}},
                                {{0, rows_at(x[2])}, {1, rows_at(x[3])}},
                                rows_at(x[3]),
                                /*accumulate=*/true});
      return Tensors{sums};
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
