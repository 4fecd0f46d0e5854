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
  bool suits_tensor_cores = true;
};

int64_t row_size(const Tensor& matrix) { return matrix.size(matrix.stride(-1) == 1 ? -1 : -2); }

Products products_of(const prim::Matmul& product) {
  return {product.out.numel() * product.a.size(-1),
          product.a.dtype(),
          product.allow_tf32,
          {row_size(product.a), row_size(product.b), product.out.size(-1)}};
}

Products products_of(const prim::MatmulAndMap& fused) { return products_of(fused.product); }

Products products_of(const prim::TallProducts& batch) {
  return {batch.multiplications(), batch.products[0].left.dtype()};
}

/// Each of the three passes makes the same multiplications.
Products products_of(const prim::Convolution& convolution) {
  return {convolution.multiplications(),
          convolution.input.dtype(),
          convolution.allow_tf32,
          {convolution.weight.size(1), convolution.output.size(1) / convolution.geometry.groups}};
}

/// With the weights of all layers, less the first one's for the input unless that is included.
Products products_of(const prim::RecurrentStack& stack, bool includes_input) {
  const int64_t inputs =
      (includes_input ? stack.input_size : 0) + (2 * stack.layers - 1) * stack.hidden_size;
  return {stack.steps * stack.batch * stack.gates() * stack.hidden_size * inputs, stack.dtype,
          stack.allow_tf32};
}

/// A packed batch counts as if each of its sequences were the longest.
Products products_of(const prim::AttentionInputs& inputs) {
  const int64_t queries = inputs.query.numel() / inputs.query.size(-1);
  return {queries * inputs.keys() * (inputs.query.size(-1) + inputs.value.size(-1)),
          inputs.query.dtype()};
}

/// A backward pass that makes the gradients of both operands of each product.
Products twice(Products products) {
  products.multiplications *= 2;
  return products;
}

Products products_of(const prim::Recurrence& p) { return products_of(p.stack, true); }
Products products_of(const prim::RecurrenceBackward& p) {
  return twice(products_of(p.stack, true));
}
Products products_of(const prim::Attention& p) { return products_of(p.inputs); }
Products products_of(const prim::AttentionBackward& p) { return twice(products_of(p.inputs)); }

Products products_of(const prim::SingleQueryAttention& attention) {
  Products both = products_of(attention.score);
  both.multiplications += products_of(attention.blend).multiplications;
  return both;
}

/// The logits, and the input's gradient.
Products products_of(const prim::LinearLoss& loss) {
  return {loss.multiplications(), loss.inputs.input.dtype()};
}
/// As in attention, working the logits out again does not count.
Products products_of(const prim::LinearLossBackward& backward) {
  return {backward.inputs.multiplications(), backward.inputs.input.dtype()};
}

Products products_of(const prim::NearestCode& search) {
  return {.multiplications = search.nearest.numel() * search.codes.numel(),
          .suits_tensor_cores = false};
}

Products products_of(const prim::CellLoop& loop) {
  return products_of(loop.layers.stack, loop.layers.multiplies_input());
}

/// The weights' gradients are products of their own.
Products products_of(const prim::CellLoopBackward& loop) {
  return products_of(loop.layers.stack, loop.dx.defined());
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
  if (products.suits_tensor_cores) work.kind = Work::Kind::kProduct;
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
