#pragma once

#include <gtest/gtest.h>

#include "mezzo/autograd/engine.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/reduction.h"

namespace mezzo::testing {

/// A fixture whose tests run on each device present.
class OnEachDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override { manual_seed(0); }
  static Device device() { return GetParam(); }
};

std::vector<Device> devices_present();

/// Passes if shapes agree, and each element is within `tolerance` (1 + |expected|) or both are NaN.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected,
                                 double tolerance = 0);

/// The message of the `Exception` that `work` throws, at the latest when `device` is waited for.
template <class Exception = Error, class Work>
std::string message_of(const Work& work, Device device = kCPU) {
  try {
    work();
    backend(device).synchronize();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace mezzo::testing

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define MEZZO_ON_EACH_DEVICE(Suite)                                                             \
  using Suite = ::mezzo::testing::OnEachDevice;                                                 \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(::mezzo::testing::devices_present()), \
                           [](const auto& test) { return std::string(name_of(test.param.type)); })
// NOLINTEND(bugprone-macro-parentheses)
