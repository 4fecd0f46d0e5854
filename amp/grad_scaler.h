#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo::amp {

/// What a scaler needs of an optimizer.
class Steppable {
 public:
  virtual ~Steppable() = default;
  virtual Tensors parameters() const = 0;
  Tensors gradients() const;
  /// Steps, unless the float32 scalar `overflow` is not zero. The device decides.
  virtual void step_unless(const Tensor& overflow) = 0;
};

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;
  /// When off, every call passes straight through, so one loop serves all precisions.
  bool enabled = true;
  /// The scale stays between these. For a static scale, make both `init_scale`.
  double min_scale = 1, max_scale = 0x1p126;
};

/// All that a scaler needs to carry on exactly where it was.
struct GradScalerState {
  double scale = 1;
  /// Clean iterations since the scale last changed.
  int64_t growth_tracker = 0;
  int64_t skipped_steps = 0;
  /// Skips in a row at the lowest scale.
  int64_t skips_at_floor = 0;
};

/// Dynamic loss scaling for float16. The scale, the overflow check, the skip and the adjustment
/// all stay on the device, so nothing here waits for it, except the getters.
class GradScaler {
 public:
  /// After this many skips in a row at `min_scale`, the next synchronisation raises.
  static constexpr int64_t kMostSkipsAtFloor = 100;
  /// What the tape calls `scale`.
  static constexpr const char* kOpName = "scale_loss";

  explicit GradScaler(const GradScalerOptions& options = {});

  Tensor scale(const Tensor& loss);
  /// Divides the gradients by the scale, and returns how many values are not finite, on the device.
  /// Call it before clipping.
  Tensor unscale_(Steppable& optimizer);
  /// Steps unless a gradient is not finite.
  void step(Steppable& optimizer);
  /// Adjusts the scale, once for each iteration.
  void update();

  const GradScalerOptions& options() const { return options_; }
  /// Keeps the state.
  void set_options(const GradScalerOptions& options);

  GradScalerState state() const;
  void set_state(const GradScalerState& state);
  double get_scale() const { return options_.enabled ? state().scale : 1; }
  int64_t skipped_steps() const { return state().skipped_steps; }

 private:
  struct Check {
    Tensor overflow;
    bool stepped = false;
  };

  void ensure_state(Device device);
  Check& check_of(Steppable& optimizer);

  GradScalerOptions options_;
  /// Until the first loss says on which device the state belongs.
  GradScalerState initial_;
  Tensor scale_, growth_tracker_, skips_, skips_at_floor_;
  /// Of this iteration, in the order of their first use.
  std::vector<std::pair<const Steppable*, Check>> checks_;
  /// Whether there are any.
  std::shared_ptr<bool> is_round_open_ = std::make_shared<bool>(false);
};

}  // namespace mezzo::amp
