#pragma once

#include "mezzo/core/random.h"
#include "mezzo/io/checkpoint.h"
#include "mezzo/nn/module.h"
#include "mezzo/optim/lbfgs.h"
#include "mezzo/optim/optimizer.h"

namespace mezzo {

/// A reference to something that a checkpoint can hold, and be loaded back into.
class Stateful {
 public:
  Stateful(nn::Module& module);
  /// If it is sharded, every rank of the default group must save.
  Stateful(optim::Optimizer& optimizer);
  Stateful(optim::LBFGS& optimizer);
  Stateful(amp::GradScaler& scaler);
  Stateful(Generator& generator);
  /// One that has the saved shape and dtype is written in place; any other is replaced.
  Stateful(Tensor& tensor);
  Stateful(Tensors& tensors);
  Stateful(std::string& text);
  Stateful(std::vector<double>& numbers);
  template <class Number>
    requires std::is_arithmetic_v<Number> && (!std::is_const_v<Number>)
  Stateful(Number& number) {
    using Wide = std::conditional_t<std::is_floating_point_v<Number>, double, int64_t>;
    get = [&number] { return io::Value(static_cast<Wide>(number)); };
    set = [&number](const io::Value& saved) { number = static_cast<Number>(saved.as<Wide>()); };
  }
  /// Schedulers, loaders, and any class of one's own with these two methods.
  template <class T>
    requires requires(T& object) {
      { object.state_dict() } -> std::convertible_to<io::Value>;
      object.load_state_dict(io::Value());
    }
  Stateful(T& object)
      : get([&object] { return object.state_dict(); }),
        set([&object](const io::Value& saved) { object.load_state_dict(saved); }) {}
  template <class T>
  Stateful(const std::shared_ptr<T>& object) : Stateful(*object) {}

  std::function<io::Value()> get;
  std::function<void(const io::Value&)> set;
  /// Whether `set` may keep the tensors that it is given, which then belong on their own devices.
  bool keeps_tensors = false;
};

/// All that a run needs to carry on exactly where it was: its parts, which must outlive this
/// object, and the default random generators.
///
///     const RunState state{{"model", model}, {"optimizer", optimizer}, {"step", step}};
class RunState {
 public:
  struct Part {
    std::string name;
    Stateful object;
  };

  RunState(std::initializer_list<Part> parts);

  /// Writes one checkpoint, atomically: a dictionary of the parts, and of "random".
  void save(const std::filesystem::path& path) const;
  /// The file may have further parts. If it lacks one, nothing changes.
  void restore(const std::filesystem::path& path) const;

 private:
  std::vector<Part> parts_;
};

/// One object in a file of its own, as `torch::save` and `torch::load` do it. A module's file is
/// its state dict.
template <class T>
  requires std::constructible_from<Stateful, T&>
void save(const T& object, const std::filesystem::path& path) {
  io::save(Stateful(const_cast<T&>(object)).get(), path);
}

void load(const Stateful& object, const std::filesystem::path& path);

}  // namespace mezzo
