#pragma once

#include <cstdint>
#include <functional>

namespace mezzo::cpu {

/// Calls `body(begin, end)` on ranges that cover [0, count), on several threads if the count is
/// above `grain`. The first exception is rethrown once every range has ended.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// The number of elements below which light elementwise work is not worth another thread.
inline constexpr int64_t kElementGrain = 1 << 15;

}  // namespace mezzo::cpu
