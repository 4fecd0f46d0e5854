#include "mezzo/core/primitives/spatial.h"

namespace mezzo::prim {

int64_t Resample::common_divisor() const {
  if (divisor != 0) return divisor;
  const Tensor& input = backward ? target : source;
  const Tensor& output = backward ? source : target;
  int64_t size = 1;
  for (int a = 0; a < kVolumeAxes; ++a) {
    const Window& w = windows[a];
    if (w.interpolates()) continue;
    const bool overhangs =
        (output.size(a + 2) - 1) * w.stride + w.size > input.size(a + 2) + 2 * w.padding;
    if (w.kind == Window::Kind::kAdaptive || overhangs || (w.padding > 0 && !w.counts_padding))
      return 0;
    size *= w.size;
  }
  return size;
}

bool Resample::is_small_box() const {
  constexpr int64_t kLargest = 3;
  return common_divisor() != 0 && std::ranges::all_of(windows, [](const Window& w) {
           return w.kind == Window::Kind::kSliding && w.stride == 1 && w.dilation == 1 &&
                  w.size <= kLargest && w.padding <= kLargest;
         });
}

}  // namespace mezzo::prim
