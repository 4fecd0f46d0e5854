#pragma once

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/hooks.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/pinned.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/ordering.h"

/// libtorch's spellings of what the other headers of ops/ do.
namespace mezzo {

/// Of all the elements.
Tensor max(const Tensor& x);
Tensor min(const Tensor& x);
Tensor median(const Tensor& x);
inline Tensor max(const Tensor& a, const Tensor& b) { return maximum(a, b); }
inline Tensor min(const Tensor& a, const Tensor& b) { return minimum(a, b); }
/// The results are always sorted.
inline ValuesAndIndices topk(const Tensor& x, int64_t k, int64_t dim, bool largest,
                             bool /*sorted*/) {
  return topk(x, k, dim, largest);
}

inline Tensor clamp_min(const Tensor& x, const Operand& low) { return clamp(x, low); }
inline Tensor clamp_max(const Tensor& x, const Operand& high) { return clamp(x, {}, high); }
/// `rounding` is "floor" or "trunc".
Tensor div(const Operand& a, const Operand& b, std::string_view rounding);

/// These two wait for the device. For `equal`, the shapes must be equal too.
bool equal(const Tensor& a, const Tensor& b);
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);

Tensor norm(const Tensor& x, double p = 2, const Shape& dims = {}, bool keepdim = false);
Tensor trace(const Tensor& matrix);
/// The differences of neighbours along `dim`, taken `order` times.
Tensor diff(const Tensor& x, int64_t order = 1, int64_t dim = -1);
/// The elements at row-major `positions`.
Tensor take(const Tensor& x, const Tensor& positions);
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim = 0);
Tensor hstack(const Tensors& tensors);
Tensor vstack(const Tensors& tensors);
/// `indexing` is "ij", or "xy" to swap the first two dimensions.
Tensors meshgrid(const Tensors& vectors, std::string_view indexing = "ij");

using autograd::detach_, autograd::retain_grad;
/// The node that made `x`. Null for a leaf.
std::shared_ptr<autograd::Node> grad_fn(const Tensor& x);
/// `hook` sees the gradient of `x`, and returns its replacement or nothing.
template <std::invocable<const Tensor&> Hook>
HookHandle register_hook(const Tensor& x, Hook hook) {
  return autograd::register_hook(x, [hook = std::move(hook)](const Tensor& grad) mutable -> Tensor {
    if constexpr (std::is_void_v<decltype(hook(grad))>) {
      hook(grad);
      return {};
    } else {
      return hook(grad);
    }
  });
}

inline Tensor operator%(const Tensor& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator==(const Tensor& a, const Tensor& b) { return eq(a, b); }
inline Tensor operator!=(const Tensor& a, const Tensor& b) { return ne(a, b); }
inline Tensor operator==(Scalar a, const Tensor& b) { return eq(a, b); }
inline Tensor operator!=(Scalar a, const Tensor& b) { return ne(a, b); }
inline Tensor operator<(Scalar a, const Tensor& b) { return lt(a, b); }
inline Tensor operator<=(Scalar a, const Tensor& b) { return le(a, b); }
inline Tensor operator>(Scalar a, const Tensor& b) { return gt(a, b); }
inline Tensor operator>=(Scalar a, const Tensor& b) { return ge(a, b); }

}  // namespace mezzo
