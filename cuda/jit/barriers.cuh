#pragma once

#include "tensor_cores.cuh"

// How the warps of a Hopper kernel wait for each other, and for TMA.

/// Lets TMA and the tensor cores see what this thread has stored in shared memory.
inline void publish_shared_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A phase ends when it has had its arrivals, and all the bytes that it was told to expect.
class Barrier {
 public:
  /// Other threads and TMA may use it after the next `__syncthreads`.
  void start(int arrivals) {
    start_unpublished(arrivals);
    publish_shared_stores();
  }
  /// For many barriers, which one fence can then publish.
  void start_unpublished(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  /// One arrival, once all the threads of a warp have come this far.
  void arrive_as_warp() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) arrive();
  }
  void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  /// For the end of the current phase or the one before. Phase -1 has ended from the start.
  void wait(int phase) const {
    for (int ended = 0; ended == 0;) {
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
          : "=r"(ended)
          : "r"(address()), "r"(phase & 1)
          : "memory");
    }
  }
  unsigned address() const { return shared_address(&state_); }

 private:
  uint64 state_;
};

/// Hands over buffers that are filled and emptied in turn. Turns count from the kernel's start.
template <int kCount>
class RingBarriers {
 public:
  void start(int writers, int readers) {
    for (auto& [filled, emptied] : barriers_) {
      filled.start_unpublished(writers);
      emptied.start_unpublished(readers);
    }
    publish_shared_stores();
  }
  Barrier& filled(unsigned turn) { return barriers_[turn % kCount].filled; }
  Barrier& emptied(unsigned turn) { return barriers_[turn % kCount].emptied; }
  void wait_until_filled(unsigned turn) { filled(turn).wait(turn / kCount); }
  /// Until the readers of the turn that last had this buffer are done.
  void wait_until_free(unsigned turn) { emptied(turn).wait(turn / kCount - 1); }
  /// Waits for the turn's buffer, and gives the barrier on which TMA is to count `bytes`.
  Barrier& acquire(unsigned turn, int bytes) {
    wait_until_free(turn);
    filled(turn).arrive_and_expect(bytes);
    return filled(turn);
  }
  /// One arrival, for a warp that has waited for its GEMMs and so needs no `__syncwarp`.
  void release(unsigned turn) {
    if (threadIdx.x % kWarp == 0) emptied(turn).arrive();
  }

 private:
  struct {
    Barrier filled, emptied;
  } barriers_[kCount];
};

/// The barriers with their buffers. Beside panels they take 1 KiB, so a kernel that cannot spare
/// that keeps the two apart.
template <class Buffer, int kCount>
struct Ring : RingBarriers<kCount> {
  Buffer& operator[](unsigned turn) { return buffers[turn % kCount]; }

  Buffer buffers[kCount];
};

/// A barrier for some of a block's warps. `name` is from 1 to 15.
template <int kThreads>
void sync_threads(int name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

/// Counts towards such a barrier, but does not wait.
template <int kThreads>
void arrive_at(int name) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}
