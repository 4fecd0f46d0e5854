#pragma once

#include "mezzo/autograd/hooks.h"
#include "mezzo/autograd/node.h"

/// Adding gradients up, with as few copies and launches as can be. For the engine's use.
namespace mezzo::autograd {

/// `total` may be undefined. A sum has `dtype`.
void add_gradient(Tensor& total, Tensor gradient, DType dtype);
/// With `is_own_part`, nothing else reads these elements, though the storage holds others too.
void add_to_grad(const Tensor& leaf, const Tensor& gradient, bool is_own_part = false);
/// Which of the `gradients` divide a storage among them that nothing else can see, as those of
/// weights that were stacked for one GEMM do. Only the `candidates` count.
Needs own_parts(const Tensors& gradients, const Needs& candidates);

/// Brings the gradients of one backward pass to the `.grad` of their tensors, or to their sinks.
class Accumulation {
 public:
  /// Tells the sinks which leaves the pass reaches. Each is listed once.
  void expect(const Tensors& leaves);
  /// Whether a float32 leaf's gradient can wait in 16 bits, for one launch to widen many.
  bool takes_16_bits(const Tensor& leaf) const;
  void add(const Tensor& tensor, Tensor gradient, bool is_own_part = false);
  void finish();

 private:
  std::vector<std::pair<Tensor, Tensor>> narrow_;
  std::vector<std::shared_ptr<GradientSink>> sinks_;
  Tensors sunk_;
};

}  // namespace mezzo::autograd
