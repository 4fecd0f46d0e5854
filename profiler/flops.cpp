#include "mezzo/core/primitives.h"
#include "mezzo/profiler/work.h"

namespace mezzo::profiler {
namespace {

struct Products {
  int64_t multiplications = 0;
  DType dtype = kFloat32;
  bool allows_tf32 = false;
  /// The sizes along which the operands' memory runs.
  Shape row_sizes;
};

int64_t row_size(const Tensor& matrix) { return matrix.size(matrix.stride(-1) == 1 ? -1 : -2); }

Products products_of(const prim::Matmul& product) {
  return {product.out.numel() * product.a.size(-1),
          product.a.dtype(),
          product.allow_tf32,
          {row_size(product.a), row_size(product.b), product.out.size(-1)}};
}

/// Each of the three passes makes the same multiplications.
Products products_of(const prim::Convolution& convolution) {
  return {convolution.multiplications(),
          convolution.input.dtype(),
          convolution.allow_tf32,
          {convolution.weight.size(1), convolution.output.size(1) / convolution.geometry.groups}};
}

Products products_of(const prim::RecurrentStack& stack, int64_t passes) {
  const int64_t inputs = stack.input_size + (2 * stack.layers - 1) * stack.hidden_size;
  return {passes * stack.steps * stack.batch * stack.gates() * stack.hidden_size * inputs,
          stack.dtype, stack.allow_tf32};
}

Products products_of(const prim::Recurrence& forward) { return products_of(forward.stack, 1); }

/// One product for the inputs and states, and one for the weights.
Products products_of(const prim::RecurrenceBackward& backward) {
  return products_of(backward.stack, 2);
}

}  // namespace

void count_products(const Primitive& primitive, Work& work) {
  const Products products = std::visit(
      [](const auto& specific) {
        if constexpr (requires { products_of(specific); }) return products_of(specific);
        return Products();
      },
      primitive);
  if (products.multiplications == 0) return;
  work.kind = Work::Kind::kProduct;
  work.flops = 2 * products.multiplications;
  work.dtype = products.dtype;
  work.allows_tf32 = products.allows_tf32;
  constexpr int64_t kRowBytes = 16;
  for (const int64_t size : products.row_sizes) {
    if (size * size_of(products.dtype) % kRowBytes != 0)
      work.awkward_size = std::max(work.awkward_size, size);
  }
}

}  // namespace mezzo::profiler
