#include "mezzo/optim/curves.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace mezzo::optim::curves {

double cosine(double start, double end, double done) {
  return end + (start - end) * (1 + std::cos(std::numbers::pi * done)) / 2;
}

double linear(double start, double end, double step, double total_steps) {
  const double done = total_steps > 0 ? std::min(step / total_steps, 1.0) : 0;
  return (1 - done) * start + done * end;
}

double polynomial(double step, double total_steps, double power) {
  return std::pow(linear(1, 0, step, total_steps), power);
}

std::pair<double, int64_t> within_period(double position, int64_t length, int64_t growth) {
  if (growth == 1) return {std::fmod(position, length), length};
  for (; position >= static_cast<double>(length); length *= growth)
    position -= static_cast<double>(length);
  return {position, length};
}

std::pair<double, int64_t> triangle(double step, double length, double peak) {
  const double done = std::fmod(step, length) / length;
  const double height = done <= peak && peak > 0 ? done / peak : (1 - done) / (1 - peak);
  return {height, static_cast<int64_t>(step / length) + 1};
}

double triangle_scale(const std::string& mode, double gamma, double x) {
  if (mode == "exp_range") return std::pow(gamma, x);
  return mode == "triangular2" ? std::pow(0.5, x - 1) : 1;
}

std::vector<double> one_cycle_ends(int64_t total_steps, double pct_start, bool three_phase) {
  const auto total = static_cast<double>(total_steps);
  const double peak = pct_start * total - 1;
  if (three_phase) return {peak, 2 * peak, total - 1};
  return {peak, total - 1};
}

std::pair<size_t, double> within_phase(double step, const std::vector<double>& ends,
                                       bool along_cosine) {
  size_t phase = 0;
  while (phase + 1 < ends.size() && step > ends[phase]) ++phase;
  const double begin = phase > 0 ? ends[phase - 1] : 0, length = ends.at(phase) - begin;
  const double done = length != 0 ? (step - begin) / length : 1;
  return {phase, along_cosine ? cosine(0, 1, done) : done};
}

bool has_plateaued(const PlateauRule& rule, PlateauState& state, double metric) {
  const double sign = rule.maximizes ? 1 : -1, margin = sign * rule.threshold;
  const double bar = rule.is_relative ? state.best * (1 + margin) : state.best + margin;
  ++state.num_bad_epochs;
  if (sign * metric > sign * bar) {
    state.best = metric;
    state.num_bad_epochs = 0;
  }
  if (state.cooldown_counter > 0) {
    --state.cooldown_counter;
    state.num_bad_epochs = 0;
  }
  if (state.num_bad_epochs <= rule.patience) return false;
  state.cooldown_counter = rule.cooldown;
  state.num_bad_epochs = 0;
  return true;
}

double reduced(double rate, double factor, double floor, double eps) {
  const double lower = std::max(rate * factor, floor);
  return rate - lower > eps ? lower : rate;
}

}  // namespace mezzo::optim::curves
