#include "mezzo/ops/activation.h"

#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

const Elementwise kRelu(
    "relu", Domain::kNumbers, [](Expr x) { return maximum(x, 0); },
    [](Expr g, Expr, Expr y) { return where(y <= 0, 0, g); });

}  // namespace

Tensor relu(const Tensor& x) { return kRelu(x); }
const Tensor& relu_(const Tensor& x) { return kRelu.in_place(x); }

}  // namespace mezzo
