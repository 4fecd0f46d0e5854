#pragma once

#include <functional>
#include <list>

#include "mezzo/core/tensor.h"

namespace mezzo::nn {

class Module;
struct Member;

/// One call of a module, reduced to its tensors so that it suits any signature of `forward`.
struct Call {
  /// Whether a module has the type that the caller expects.
  bool (*accepts)(const Module*);
  /// Runs the `forward` of such a module, with these tensors in the call's arguments.
  std::function<Tensors(Module& module, const Tensors& inputs)> forward;
  size_t output_count;
  /// Whether the arguments and the result hold nothing but tensors.
  bool is_all_tensors;
};

/// An object of another language that stands in for a module: it takes the module's calls, and owns
/// the state of which the module's members are then only a copy.
class Delegate {
 public:
  virtual ~Delegate() = default;

  virtual Tensors call(const Call& call, const Tensors& inputs) = 0;
  /// Whether a call would do just what the module's own `forward` does.
  virtual bool is_plain() const = 0;
  /// These report what C++ code has changed.
  virtual void follow_member(const Member& member) = 0;
  virtual void follow_training(bool training) = 0;

 protected:
  /// For bringing the copy up to date, which is not reported back.
  static std::list<Member>& members_of(Module& module);
  static bool& training_of(Module& module);
};

}  // namespace mezzo::nn
