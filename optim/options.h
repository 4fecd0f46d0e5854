#pragma once

#include <array>
#include <map>
#include <string>
#include <variant>

namespace mezzo::optim {

using OptionValue =
    std::variant<bool, double, std::array<double, 2>, std::array<double, 3>, std::string>;

/// An optimizer's settings, under PyTorch's names, as in {{"lr", 0.1}, {"nesterov", true}}.
class Options {
 public:
  using Values = std::map<std::string, OptionValue>;
  /// Within a pair, what Python writes as None.
  static constexpr double kUnset = -1;

  Options(std::initializer_list<Values::value_type> values = {}) : values_(values) {}
  explicit Options(Values values) : values_(std::move(values)) {}

  /// These raise if the option is missing or of another kind. A number must not be negative.
  double number(const std::string& name) const;
  double signed_number(const std::string& name) const;
  bool flag(const std::string& name) const;
  std::array<double, 2> pair(const std::string& name) const;
  std::array<double, 3> triple(const std::string& name) const;
  std::string text(const std::string& name) const;
  /// Two rates of decay, each from 0 up to but not including 1.
  std::array<double, 2> decay_rates(const std::string& name) const;

  /// Takes effect at the next step, captured or not.
  void set(const std::string& name, const OptionValue& value);
  /// Adds those of `defaults` that are not set.
  void complete(const Options& defaults);

  const Values& values() const { return values_; }

 private:
  template <class T>
  T get(const std::string& name, const char* kind) const;

  Values values_;
};

}  // namespace mezzo::optim
