#pragma once

#include <functional>
#include <memory>
#include <string>

#include "mezzo/core/block_pool.h"
#include "mezzo/core/stream.h"
#include "mezzo/core/tensor.h"

namespace mezzo {

class Executable;
class PinnedAllocator;
struct Primitive;
struct Schedule;

namespace prim {
struct Convolution;
struct RecurrentStack;
}  // namespace prim

/// One device. Everything above core/ reaches hardware through this interface alone.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  /// Memory is aligned to BlockPool::kAlignment, and may be released while work on it is queued.
  virtual void* allocate(int64_t bytes) = 0;
  virtual void release(void* data) noexcept = 0;
  virtual MemoryStats memory_stats() const = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;
  /// What no process holds of a GPU's memory. The CPU raises.
  virtual int64_t free_memory();

  /// Called by `dispatch` only.
  virtual void run(const Primitive& primitive) = 0;
  /// Prepares primitives to be run many times. The result keeps all the memory that they use.
  virtual std::unique_ptr<Executable> compile(Schedule schedule) = 0;
  /// Waits for all queued work, then raises any error that it recorded.
  virtual void synchronize() = 0;

  /// The multiple, in elements, that matrix rows need for GEMMs to run at full speed.
  virtual int64_t row_multiple(DType dtype) const = 0;
  /// The size of Recurrence::reserve.
  virtual int64_t reserve_bytes(const prim::RecurrentStack& stack) = 0;

  /// Whether this weight's gradient is known to pass through the input's dtype, whatever its own.
  virtual bool rounds_weight_gradient(const prim::Convolution& /*convolution*/) { return false; }

  /// Whether it has the primitives of core/primitives/linear_loss.h.
  virtual bool runs_linear_losses() const = 0;

  // A device that runs work as it is dispatched has no streams, and raises.
  virtual Stream& new_stream();
  virtual std::unique_ptr<Event> new_event();
  virtual Stream& default_stream();
  /// The stream on which this thread's work is queued.
  virtual Stream& current_stream();
  virtual void set_current_stream(Stream& stream);
  virtual PinnedAllocator& pinned_allocator();

  // For memory that another library shares. They do nothing on a device without streams.
  /// Makes that library's stream wait for the work queued so far on this thread's.
  virtual void order_before(uintptr_t /*foreign_stream*/) {}
  /// Waits for all the work on the device, whoever queued it, and leaves errors for later.
  virtual void drain() noexcept {}
};

/// Raises, with the reason, if the device cannot be used.
Backend& backend(Device device);

/// How many devices of this type can be used. Never raises.
int device_count(DeviceType type);
inline bool cuda_is_available() { return device_count(DeviceType::kCUDA) > 0; }

/// The threads that CPU work uses: MEZZO_NUM_THREADS, or every core that the process may use.
int get_num_threads();
void set_num_threads(int count);

/// Defined by cpu/.
Backend& cpu_backend();

/// cuda/ is a library of its own, loaded on first use, so that a machine without CUDA can run the
/// rest. It exports one of these as `mezzo_cuda_plugin`. Both functions may raise.
struct BackendPlugin {
  int (*device_count)();
  Backend* (*create)(int index);
};

}  // namespace mezzo
