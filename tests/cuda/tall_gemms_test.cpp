#include "mezzo/cuda/gemm/tall_gemms.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, TallGemms) {
  struct Case {
    int64_t count, rows, m, n;
    DType dtype;
  };
  // Parts of one stage and of many; widths that fill their tiles and that do not; the most sums.
  for (const Case& c : {Case{8, 9001, 192, 64, kBFloat16},
                        {1, 8200, 40, 72, kFloat16},
                        {16, 3000, 32, 32, kFloat16},
                        {2, 8192, 128, 256, kBFloat16},
                        {3, 700, 176, 184, kFloat16}}) {
    SCOPED_TRACE(c.m);
    // Small whole numbers, so that every sum is exact.
    const Tensors inputs = {randint(-2, 3, {c.count, c.rows, c.m}).to(c.dtype),
                            randint(-2, 3, {c.count, c.rows, c.n}).to(c.dtype)};
    expect_twins(inputs, 0, [&](const Tensors& x) {
      const Tensor out = filled({c.count, c.m, c.n}, 0.5, kFloat32, x[0].device()),
                   column_sums = filled({c.count, 1, c.m}, 0.5, kFloat32, x[0].device());
      prim::TallGemms batch;
      for (int64_t i = 0; i < c.count; ++i) {
        const auto own = [&](const Tensor& all) { return views::select(all, 0, i); };
        batch.gemms.push_back(
            {own(x[0]), own(x[1]), own(out), i == 1 ? Tensor() : own(column_sums)});
      }
      if (cuda::Launcher* gpu = launcher_for(x[0].device())) {
        EXPECT_TRUE(cuda::run_together(*gpu, batch));
      } else {
        dispatch(batch);
      }
      return Tensors{out, column_sums};
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
