#include "mezzo/lowering/thin_gemm.h"

#include "mezzo/core/views.h"

namespace mezzo {

std::optional<ThinGemm> ThinGemm::of(const prim::Matmul& gemm) {
  const bool is_column = gemm.out.size(-1) == 1;
  if (!is_column && gemm.out.size(-2) != 1) return std::nullopt;
  const auto upright = [&](const Tensor& x) {
    const Tensor batch = x.dim() == 3 ? x : views::unsqueeze(x, 0);
    return is_column ? batch : views::transposed(batch);
  };
  ThinGemm thin{upright(is_column ? gemm.a : gemm.b),
                views::select(upright(is_column ? gemm.b : gemm.a), 2, 0),
                views::select(upright(gemm.out), 2, 0),
                {},
                gemm.accumulate};
  if (gemm.bias.defined()) thin.bias = views::expand(gemm.bias, thin.out.shape());
  if (!thin.takes_dots() && thin.matrix.stride(1) != 1 && thin.matrix.size(1) != 1)
    return std::nullopt;
  return thin;
}

}  // namespace mezzo
