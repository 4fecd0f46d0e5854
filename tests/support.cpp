#include "mezzo/tests/support.h"

#include <cmath>
#include <cstdlib>

namespace mezzo::testing {

std::vector<Device> devices_present() {
  return cuda_is_available() ? std::vector{kCPU, kCUDA} : std::vector{kCPU};
}

::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << describe(actual) << " is not " << describe(expected);
  }
  const Tensor got = to_host(actual, kFloat64), wanted = to_host(expected, kFloat64);
  const double *a = got.data<double>(), *b = wanted.data<double>();
  for (int64_t i = 0, count = got.numel(); i < count; ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * (1 + std::abs(b[i]))) continue;
    return ::testing::AssertionFailure()
           << "element " << i << " of " << describe(actual) << " is " << a[i] << ", not " << b[i];
  }
  return ::testing::AssertionSuccess();
}

TEST(Devices, AGpuIsPresentIfRequired) {
  if (std::getenv("MEZZO_REQUIRE_GPU") == nullptr) GTEST_SKIP() << "MEZZO_REQUIRE_GPU is not set";
  EXPECT_EQ(message_of([] {}, kCUDA), "nothing was thrown");
}

}  // namespace mezzo::testing
