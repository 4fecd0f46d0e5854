#include "mezzo/lowering/thin_gemm.h"

#include "mezzo/core/views.h"

namespace mezzo {

std::optional<ThinProduct> ThinProduct::of(const prim::Matmul& product) {
  const bool is_column = product.out.size(-1) == 1;
  if (!is_column && product.out.size(-2) != 1) return std::nullopt;
  const auto upright = [&](const Tensor& x) {
    const Tensor batch = x.dim() == 3 ? x : views::unsqueeze(x, 0);
    return is_column ? batch : views::transposed(batch);
  };
  ThinProduct thin{upright(is_column ? product.a : product.b),
                   views::select(upright(is_column ? product.b : product.a), 2, 0),
                   views::select(upright(product.out), 2, 0),
                   {},
                   product.accumulate};
  if (product.bias.defined()) thin.bias = views::expand(product.bias, thin.out.shape());
  if (!thin.takes_dots() && thin.matrix.stride(1) != 1 && thin.matrix.size(1) != 1)
    return std::nullopt;
  return thin;
}

}  // namespace mezzo
