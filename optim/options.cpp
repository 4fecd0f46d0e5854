#include "mezzo/optim/options.h"

#include "mezzo/core/recorder.h"

namespace mezzo::optim {

template <class T>
T Options::get(const std::string& name, const char* kind) const {
  const auto found = values_.find(name);
  MEZZO_CHECK_AS(ValueError, found != values_.end() && std::holds_alternative<T>(found->second),
                 "the optimizer's ", name, " must be ", kind);
  return std::get<T>(found->second);
}

double Options::signed_number(const std::string& name) const {
  return get<double>(name, "a number");
}

double Options::number(const std::string& name) const {
  const double value = signed_number(name);
  MEZZO_CHECK_AS(ValueError, value >= 0, "the optimizer's ", name, " must not be negative, but is ",
                 value);
  return value;
}

bool Options::flag(const std::string& name) const { return get<bool>(name, "true or false"); }

std::array<double, 2> Options::pair(const std::string& name) const {
  return get<std::array<double, 2>>(name, "two numbers");
}

std::array<double, 3> Options::triple(const std::string& name) const {
  return get<std::array<double, 3>>(name, "three numbers");
}

std::string Options::text(const std::string& name) const { return get<std::string>(name, "text"); }

std::array<double, 2> Options::decay_rates(const std::string& name) const {
  const auto rates = pair(name);
  for (double rate : rates) {
    MEZZO_CHECK_AS(ValueError, rate >= 0 && rate < 1, "the optimizer's ", name,
                   " must be at least 0 and below 1, but one is ", rate);
  }
  return rates;
}

void Options::set(const std::string& name, const OptionValue& value) {
  forbid_skipping("sets an optimizer's " + name);
  values_[name] = value;
}

void Options::complete(const Options& defaults) {
  values_.insert(defaults.values_.begin(), defaults.values_.end());
}

}  // namespace mezzo::optim
