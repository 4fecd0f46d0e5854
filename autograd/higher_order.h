#pragma once

#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/formula.h"

/// For backward functions whose results can be differentiated in turn. Each asks `tape_backward`,
/// and if so, works with recorded ops on saved tensors that have been given their history back.
namespace mezzo::autograd {

/// A saved tensor, as input `i` of the running node. It may be in another dtype, or broadcast.
Tensor as_input(size_t i, const Tensor& values);
/// A saved tensor, as output `i` of the running node.
Tensor as_output(int i, const Tensor& values);
/// `values`, with gradients that go to `producer`. Either may be empty.
Tensor with_producer(const Tensor& values, const Edge& producer);

/// For a fused op of one input, whose saved `values` these are: the gradient of `composite`, which
/// makes the same result out of simpler ops.
Tensor composite_gradient(const Tensor& values, const Tensor& grad,
                          const std::function<Tensor(const Tensor&)>& composite);
/// The same for several inputs. Those that need no gradient get none.
Tensors composite_gradients(Tensors values, const Tensor& grad,
                            const std::function<Tensor(const Tensors&)>& composite);

/// Evaluates a formula of one result over `shape`, and sums it to `target`. It goes on the tape,
/// with derivatives of every order.
Tensor taped_sum(const Shape& shape, const Shape& target, Formula terms, DType dtype);
/// Over the formula's own shape, and in the type that it computes in.
Tensor taped_sum(const Shape& target, Formula terms);
template <class Function, class... Inputs>
Tensor taped_map(const Function& function, const Inputs&... inputs) {
  const Formula values = formula(function, inputs...);
  return taped_sum(values.shape(), values);
}

/// Records `apply(inputs)`, for a linear map whose transpose is `transposed`. Neither has to use
/// the tape, and either may be given undefined tensors, which stand for zeros.
Tensors taped_linear(const Tensors& inputs, const Forward& apply, const Forward& transposed);

/// The backward function of a linear op of one tensor: `backward`, whose own gradient is `forward`.
template <class Apply, class Transposed>
auto linear_backward(Apply backward, Transposed forward) {
  return
      [backward = std::move(backward), forward = std::move(forward)](const Tensor& grad) -> Tensor {
        if (!tape_backward()) return backward(grad);
        return taped_linear(
            {grad}, [backward](const Tensors& x) { return Tensors{backward(x[0])}; },
            [forward](const Tensors& x) { return Tensors{forward(x[0])}; })[0];
      };
}

}  // namespace mezzo::autograd
