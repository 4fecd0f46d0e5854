#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

/// The arithmetic of learning-rate schedules, for the schedulers of both languages. Arguments are
/// trusted.
namespace mezzo::optim::curves {

/// From `start` to `end` along half a cosine, as `done` goes from 0 to 1.
double cosine(double start, double end, double done);
double linear(double start, double end, double step, double total_steps);
/// From 1 to 0, along a power of the share of the steps that is left.
double polynomial(double step, double total_steps, double power);

/// Half cosines that restart: the position within the present one, and its length. It starts from
/// a `position` that may lie beyond a period of `length`.
std::pair<double, int64_t> within_period(double position, int64_t length, int64_t growth);

/// Triangles of `length` steps, which peak after the share `peak` of them: the height from 0 to 1,
/// and the number of the triangle, from 1.
std::pair<double, int64_t> triangle(double step, double length, double peak);
/// The share of its full height that a triangle reaches, at `x`: its number, or for "exp_range" the
/// step.
double triangle_scale(const std::string& mode, double gamma, double x);

/// The last step of each phase of a one-cycle schedule.
std::vector<double> one_cycle_ends(int64_t total_steps, double pct_start, bool three_phase);
/// The phase that `step` is in, and how far the value has moved through it, from 0 to 1.
std::pair<size_t, double> within_phase(double step, const std::vector<double>& ends,
                                       bool along_cosine);

struct PlateauRule {
  bool maximizes = false, is_relative = true;
  double threshold = 1e-4;
  double patience = 10;
  int64_t cooldown = 0;
};
struct PlateauState {
  double best = std::numeric_limits<double>::infinity();
  int64_t num_bad_epochs = 0, cooldown_counter = 0;
};
/// Takes note of a metric, and returns whether rates are now to be reduced.
bool has_plateaued(const PlateauRule& rule, PlateauState& state, double metric);
/// `rate` itself, if it would change by no more than `eps`.
double reduced(double rate, double factor, double floor, double eps);

}  // namespace mezzo::optim::curves
