#include "mezzo/autograd/function.h"

#include <mutex>
#include <set>
#include <utility>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"

namespace mezzo::autograd {
namespace {

/// A node's name must outlive it.
const char* interned(std::string_view name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names.emplace(name).first->c_str();
}

bool contains(const Tensors& tensors, const Tensor& wanted) {
  return std::ranges::any_of(tensors, [&](const Tensor& x) { return x.is(wanted); });
}

}  // namespace

Function::Function(std::string_view name) : name(interned(name)) {}

Tensors Function::backward(const Tensors& /*grads*/) {
  fail(name, ": a gradient is needed, but this function has no backward");
}

Tensors Function::saved_tensors() const {
  Tensors tensors;
  for (const auto& [saved, producer, is_output] : saved_) {
    const Tensor values = saved.get();
    const Tensor leaf = producer.node ? producer.node->leaf : Tensor();
    if (leaf.defined() && leaf.storage() == values.storage() && leaf.layout() == values.layout()) {
      tensors.push_back(leaf);
    } else {
      tensors.push_back(is_output ? as_output(producer.output, values)
                                  : with_producer(values, producer));
    }
  }
  return tensors;
}

Tensors Function::run(const std::shared_ptr<Function>& function, const Tensors& inputs) {
  Function& self = *function;
  const bool taped = needs_tape(inputs);
  for (const Tensor& x : inputs) self.needs_.push_back(x.defined() && x.requires_grad());
  Tensors outputs;
  {
    const ModesGuard restore;
    modes().grad_enabled = false;
    modes().is_in_custom_forward = true;
    outputs = self.forward(inputs);
  }
  const Tensors dirty = std::move(self.dirty_), constant = std::move(self.constant_);
  for (const Tensor& x : dirty) {
    MEZZO_CHECK(contains(inputs, x) && contains(outputs, x), self.name,
                ": a tensor that is marked dirty must be an input, and be returned");
    check_writable(self.name, x, taped);
    // The write may have gone through memory that Mezzo does not watch.
    x.storage()->bump_version();
  }
  for (const Tensor& x : std::exchange(self.to_save_, {})) {
    const auto output = std::ranges::find(outputs, x.handle(), &Tensor::handle);
    const bool is_new = !contains(inputs, x) || contains(dirty, x);
    if (x.defined() && output != outputs.end() && is_new && !contains(constant, x)) {
      self.saved_.push_back({save(x), {nullptr, static_cast<int>(output - outputs.begin())}, true});
    } else {
      self.saved_.push_back({save(x), taped ? edge_of(x) : Edge()});
    }
  }

  // New handles, as `forward` may return tensors that have a history already, or one tensor twice.
  Tensors results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& y = outputs[i];
    self.outputs_.emplace_back();
    if (!y.defined()) continue;
    self.outputs_[i] = {y.shape(), y.dtype(), y.device()};
    if (!contains(constant, y)) results[i] = y.detach();
  }
  record_outputs(self.name, results, inputs, [function](const Tensors& grads, const Needs& needs) {
    return function->differentiate(grads, needs);
  });
  mark_user_code(results);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    if (contains(dirty, outputs[i])) {
      if (results[i].defined()) adopt_history(outputs[i], results[i]);
    } else if (results[i].defined()) {
      mark_if_view(results[i], inputs);
      outputs[i] = results[i];
    } else {
      outputs[i] = outputs[i].detach();
    }
  }
  return outputs;
}

Tensors Function::differentiate(Tensors grads, const Needs& needs) {
  for (size_t i = 0; materialize_ && i < grads.size(); ++i) {
    const auto& output = outputs_[i];
    if (output && !grads[i].defined())
      grads[i] = filled(output->shape, 0, output->dtype, output->device);
  }
  needs_ = needs;
  const bool taped = tape_backward();
  Tensors results = backward(grads);
  MEZZO_CHECK(results.size() == needs.size(), name, ": backward returned ", results.size(),
              " gradients, but forward took ", needs.size(), " arguments");
  for (Tensor& result : results) {
    if (result.defined()) result = with_producer(result.detach(), taped ? edge_of(result) : Edge());
  }
  return results;
}

}  // namespace mezzo::autograd
