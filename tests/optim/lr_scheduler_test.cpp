#include "mezzo/optim/lr_scheduler.h"

#include <gtest/gtest.h>

namespace mezzo::optim {
namespace {

void expect_curve(const Schedule& schedule, const std::vector<double>& shares) {
  for (int64_t step = 0; step < std::ssize(shares); ++step)
    EXPECT_NEAR(schedule(step), shares[step], 1e-12) << "step " << step;
}

TEST(Schedules, FollowPyTorchsCurves) {
  expect_curve(step_decay(2, 0.5), {1, 1, 0.5, 0.5, 0.25});
  expect_curve(exponential_decay(0.1), {1, 0.1, 0.01});
  expect_curve(linear_ramp(0.25, 1, 3), {0.25, 0.5, 0.75, 1, 1});
  expect_curve(cosine_decay(3, 0.2), {1, 0.8, 0.4, 0.2, 0.4});
  expect_curve(warm_up(2, exponential_decay(0.5)), {0, 0.5, 1, 0.5});
}

}  // namespace
}  // namespace mezzo::optim
