#pragma once

#include "mezzo/autograd/grad_mode.h"
#include "mezzo/autograd/node.h"

namespace mezzo {

using autograd::Needs;

/// A tensor kept for a backward pass, without its history.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);

  /// Raises if the memory has been written since. Undefined if the saved tensor was.
  Tensor get() const;

 private:
  uint64_t version_now() const;

  std::shared_ptr<Storage> storage_;
  DType dtype_ = kFloat32;
  bool is_unchecked_ = false;
  Layout layout_;
  uint64_t version_ = 0;
};

inline Saved save(const Tensor& tensor) { return Saved(tensor); }

/// Whether an op on these inputs, of which some may be undefined, has to be recorded.
bool needs_tape(std::span<const Tensor> inputs);
inline bool needs_tape(std::initializer_list<Tensor> inputs) {
  return needs_tape(std::span(inputs));
}

namespace autograd {

/// Where the gradient of `tensor` goes.
Edge edge_of(const Tensor& tensor);

/// Makes a node the producer of those `outputs` that are floating-point.
void attach(const char* name, std::span<const Tensor> outputs, std::span<const Tensor> inputs,
            Backward backward, bool reusable);

/// Declares that the node which has just produced `outputs`, if any, runs users' code.
void mark_user_code(std::span<const Tensor> outputs);

/// Ends an op that needs no gradient, so that a profile knows its name all the same.
void leave_untaped(const char* name, std::span<const Tensor> outputs,
                   std::span<const Tensor> inputs);

/// Accepts `(grad)` and `(grad, needs)` returning a Tensor or Tensors, and the general form.
template <class Function>
Backward as_backward(Function function) {
  if constexpr (std::is_invocable_v<Function, const Tensors&, const Needs&>) {
    return function;
  } else {
    return [function = std::move(function)](const Tensors& grads, const Needs& needs) {
      if constexpr (std::is_invocable_v<Function, const Tensor&>) {
        return Tensors{function(grads[0])};
      } else {
        return Tensors{function(grads[0], needs)};
      }
    };
  }
}

}  // namespace autograd

/// Puts an op with several new outputs on the tape, if any input needs a gradient.
template <class Function>
void record_outputs(const char* name, std::span<const Tensor> outputs,
                    std::span<const Tensor> inputs, Function backward) {
  if (!needs_tape(inputs)) return autograd::leave_untaped(name, outputs, inputs);
  // A closure of plain numbers has saved no tensor, so a backward pass need not drop it.
  autograd::attach(name, outputs, inputs, autograd::as_backward(std::move(backward)),
                   std::is_trivially_copyable_v<Function>);
}

/// Puts an op on the tape, if any input needs a gradient, and returns its new `output`.
template <class Function>
Tensor record(const char* name, Tensor output, std::span<const Tensor> inputs, Function backward) {
  record_outputs(name, {&output, 1}, inputs, std::move(backward));
  return output;
}

template <class Function>
Tensor record(const char* name, Tensor output, std::initializer_list<Tensor> inputs,
              Function backward) {
  return record(name, std::move(output), std::span(inputs), std::move(backward));
}

/// Whether gradients stop at this tensor, because no recorded op produced it.
bool is_leaf(const Tensor& tensor);

}  // namespace mezzo
