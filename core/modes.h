#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "mezzo/core/device.h"
#include "mezzo/core/dtype.h"

namespace mezzo {

namespace amp {
struct Rules;
}

/// The switches, local to a thread, that change what an op does. They sit together in core/ because
/// a recording holds for one setting of them, and a backward pass clears them all.
struct Modes {
  bool grad_enabled = true;
  /// Inside the `forward` of an `autograd::Function`.
  bool is_in_custom_forward = false;
  /// For each type of device, the 16-bit type of the autocast region that is open, if any.
  std::array<std::optional<DType>, kDeviceTypeCount> autocast;
  /// The casting rules that open regions change; interned, or null.
  const amp::Rules* rule_overrides = nullptr;

  std::optional<DType>& autocast_on(DeviceType type) { return autocast[static_cast<int>(type)]; }
};

Modes& modes();

/// Puts the modes back when it goes out of scope.
class ModesGuard {
 public:
  [[nodiscard]] ModesGuard() : saved_(modes()) {}
  ModesGuard(const ModesGuard&) = delete;
  ModesGuard& operator=(const ModesGuard&) = delete;
  ~ModesGuard() { modes() = saved_; }

 private:
  Modes saved_;
};

/// Whether float32 work may round its inputs to TensorFloat-32. The defaults are PyTorch's.
struct Tf32 {
  std::atomic<bool> matmul = false;
  /// Recurrent layers and convolutions.
  std::atomic<bool> cudnn = true;
};

Tf32& allow_tf32();

/// Whether a GPU must leave out the convolution kernels whose sums come in no fixed order.
std::atomic<bool>& deterministic_convolutions();

}  // namespace mezzo
