#pragma once

#include "mezzo/autograd/tape.h"

namespace mezzo::autograd {

/// One call of an op whose gradient is written by hand. What else `backward` needs are its members:
///
///     struct Scale : autograd::Function {
///       explicit Scale(double factor) : Function("scale"), factor(factor) {}
///       Tensors forward(const Tensors& x) override { return {x[0] * factor}; }
///       Tensors backward(const Tensors& grads) override { return {grads[0] * factor}; }
///       double factor;
///     };
///     Tensor y = autograd::apply<Scale>({x}, 2.0)[0];
class Function {
 public:
  explicit Function(std::string_view name);
  virtual ~Function() = default;

  /// Runs `function` and puts it on the tape. Inputs and outputs may be undefined.
  static Tensors run(const std::shared_ptr<Function>& function, const Tensors& inputs);

 protected:
  /// Runs with the tape off.
  virtual Tensors forward(const Tensors& inputs) = 0;
  /// Takes a gradient for each output, and returns one, or an undefined tensor, for each input.
  /// Raises unless it is overridden. The tape is on if the pass creates a graph.
  virtual Tensors backward(const Tensors& grads);

  const Needs& needs_input_grad() const { return needs_; }
  void save_for_backward(Tensors tensors) { to_save_ = std::move(tensors); }
  /// With their history. Raises if one of them has been written since `forward` returned.
  Tensors saved_tensors() const;
  /// Declares inputs that `forward` writes in place. It must return them.
  void mark_dirty(Tensors inputs) { dirty_ = std::move(inputs); }
  void mark_non_differentiable(Tensors outputs) { constant_ = std::move(outputs); }
  /// Whether an output that got no gradient is given zeros, as by default, or an undefined tensor.
  void set_materialize_grads(bool materialize) { materialize_ = materialize; }

  const char* const name;

 private:
  Tensors differentiate(Tensors grads, const Needs& needs);

  Needs needs_;
  struct Kept {
    Saved values;
    /// For an output, only its position, as its producer holds this object.
    Edge producer;
    bool is_output = false;
  };
  std::vector<Kept> saved_;
  std::vector<std::optional<Node::Output>> outputs_;
  /// Held only while `forward` runs, as they may lead back to this object.
  Tensors to_save_, dirty_, constant_;
  bool materialize_ = true;
};

template <class F, class... Arguments>
Tensors apply(const Tensors& inputs, Arguments&&... arguments) {
  return Function::run(std::make_shared<F>(std::forward<Arguments>(arguments)...), inputs);
}

}  // namespace mezzo::autograd
