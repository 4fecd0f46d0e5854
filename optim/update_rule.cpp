#include "mezzo/optim/update_rule.h"

#include <algorithm>

namespace mezzo::optim {

Expr UpdateRule::symbol(Symbol::Kind kind, size_t index) {
  const auto found = std::find_if(symbols_.begin(), symbols_.end(), [&](const Symbol& known) {
    return known.kind == kind && known.index == index;
  });
  const auto position = static_cast<int>(found - symbols_.begin());
  if (found == symbols_.end()) symbols_.push_back({kind, index});
  return Expr::input(position);
}

size_t UpdateRule::add_coefficient(double value) {
  coefficients_.push_back(value);
  return coefficients_.size() - 1;
}

Expr UpdateRule::coefficient(double value) {
  return symbol(Symbol::Kind::kCoefficient, add_coefficient(value));
}

Expr UpdateRule::rate(double value) {
  rate_index_ = coefficients_.size();
  return coefficient(value);
}

Expr UpdateRule::state(const std::string& name, const std::function<Expr(Expr)>& next,
                       double initial) {
  new_states_.push_back(next(symbol(Symbol::Kind::kState, states_.size())));
  states_.emplace_back(name, initial);
  return new_states_.back();
}

void UpdateRule::count_steps() {
  if (counted_.empty()) counted_.push_back(symbol(Symbol::Kind::kStep) + 1);
}

Expr UpdateRule::sum(const Expr& term) {
  terms_.push_back(term);
  return symbol(Symbol::Kind::kSum, terms_.size() - 1);
}

Expr UpdateRule::factor(const std::function<Expr(Expr)>& of_step) {
  count_steps();
  counted_.push_back(of_step(counted_[0]));
  return symbol(Symbol::Kind::kFactor, factor_count() - 1);
}

Expr UpdateRule::running_factor(const std::string& name,
                                const std::function<Expr(Expr, Expr)>& next, double initial) {
  const size_t index = factor_count();
  running_factors_[index] = {name, initial};
  return factor([&](Expr step) { return next(symbol(Symbol::Kind::kFactor, index), step); });
}

Expr UpdateRule::prepared(Prepare prepare, std::vector<double> constants,
                          std::vector<std::string> states) {
  prepare_ = std::move(prepare);
  constants_ = std::move(constants);
  prepared_states_ = std::move(states);
  return symbol(Symbol::Kind::kPrepared);
}

std::vector<std::string> UpdateRule::state_names() const {
  std::vector<std::string> names;
  if (!counted_.empty()) names.emplace_back("step");
  for (const auto& [index, factor] : running_factors_) names.push_back(factor.first);
  for (const auto& [name, initial] : states_) names.push_back(name);
  names.insert(names.end(), prepared_states_.begin(), prepared_states_.end());
  return names;
}

UpdateRule::Programs UpdateRule::compile(const Expr& new_parameter) const {
  std::vector<Expr> results = new_states_;
  results.insert(results.begin(), new_parameter);
  const Program& update = Program::compile(results);
  results.push_back(new_parameter);
  return {counted_.empty() ? nullptr : &Program::compile(counted_),
          terms_.empty() ? nullptr : &Program::compile(terms_), &update, &Program::compile(results),
          constants_};
}

}  // namespace mezzo::optim
