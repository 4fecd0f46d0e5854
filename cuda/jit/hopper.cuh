#pragma once

#include "tensor_cores.cuh"

// Hopper's own instructions: barriers in shared memory, TMA, and GEMMs that a
// group of four warps makes straight from shared memory. Addresses are those of `shared_address`.

constexpr int kWarpGroup = 4 * kWarp;

/// True in one thread of a warp, in a way that lets the compiler keep the rest uniform.
inline bool is_elected() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// A phase ends when it has had its arrivals, and all the bytes that it was told to expect.
class Barrier {
 public:
  /// Other threads and TMA may use it after the next `__syncthreads`.
  void start(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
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

/// TMA fetches blocks of a matrix whose rows are this long, and lays them out as a
/// panel: rows of 128 bytes, in which the 16-byte chunks are permuted to avoid bank conflicts.
constexpr int kPanelColumns = 64, kPanelRowBytes = 128;

inline int panel_offset(int row, int chunk) {
  return row * kPanelRowBytes + (chunk ^ row % 8) * 16;
}

/// Made by `Launcher::tensor_map`.
struct alignas(64) TensorMap {
  /// Zeros stand for what lies outside the matrix. `to` is a multiple of 1024.
  void fetch(unsigned to, int row, int column, Barrier& done) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(this), "r"(column), "r"(row), "r"(done.address())
        : "memory");
  }

  uint64 words[16];
};

/// `bytes`, and both addresses, are multiples of 16.
inline void fetch_bytes(unsigned to, const void* from, int bytes, Barrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(done.address())
      : "memory");
}

/// Names an operand in panels. A transposed one spans several, which lie `panel_bytes` apart.
inline uint64 describe_panels(unsigned address, int panel_bytes = 16) {
  constexpr uint64 kPermuted = 1ULL << 62, kWindow = 0x3FFFF,
                   kBetweenEightRows = 8 * kPanelRowBytes;
  return kPermuted | kBetweenEightRows / 16 << 32 | panel_bytes / 16 << 16 |
         (address & kWindow) / 16;
}

/// Keeps the compiler from moving work on these registers past a GEMM that runs unseen by it.
template <class T, int kCount>
void pin(T (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<T, float>) {
      asm volatile("" : "+f"(registers[i])::"memory");
    } else {
      asm volatile("" : "+r"(registers[i])::"memory");
    }
  }
}

#define MEZZO_4(i) "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define MEZZO_16(i) MEZZO_4(i), MEZZO_4(i + 4), MEZZO_4(i + 8), MEZZO_4(i + 12)

/// A warp group's [64, 128] sums. Warp w holds rows 16w on, as `multiply_add` holds each eight
/// columns.
template <class T>
struct GroupSums {
  static constexpr int kRows = 64, kColumns = 128;

  /// Starts sums = a [64, 16] b [16, kColumns], or += if `adds`. Unless kTransposed, the rows of
  /// `b`'s panel are its columns.
  template <bool kTransposed>
  void multiply(uint64 a, uint64 b, bool adds) {
#define MEZZO_WGMMA(type)                                                                \
  asm volatile(                                                                          \
      "{.reg .pred p; setp.ne.b32 p, %66, 0;"                                            \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type                       \
      " {"                                                                               \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"   \
      "}, %64, %65, p, 1, 1, 0, %67;}"                                                   \
      : MEZZO_16(0), MEZZO_16(16), MEZZO_16(32), MEZZO_16(48)                            \
      : "l"(a), "l"(b), "r"(int{adds}), "n"(int{kTransposed}))
    if constexpr (kSame<T, type::float16>) {
      MEZZO_WGMMA("f16");
    } else {
      MEZZO_WGMMA("bf16");
    }
#undef MEZZO_WGMMA
  }

  /// Brackets the calls of `multiply` that finish together.
  void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  void end() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  /// Waits for all but the last kPending brackets.
  template <int kPending>
  void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    if constexpr (kPending == 0) pin(values);
  }

  float values[kColumns / 2];
};

/// Within a bracket of `GroupSums`, starts values [64, 64] += weights [64, 16] rows [16, 64]. Each
/// warp holds its weights as `multiply_add` holds `a`, and the rows are a panel's.
template <class T>
void add_weighted_rows(float (&values)[kPanelColumns / 2], const unsigned (&weights)[4],
                       uint64 rows) {
#define MEZZO_WGMMA(type)                                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                      \
               " {"                                                                             \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "         \
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31" \
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"                                      \
               : MEZZO_16(0), MEZZO_16(16)                                                      \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(rows))
  if constexpr (kSame<T, type::float16>) {
    MEZZO_WGMMA("f16");
  } else {
    MEZZO_WGMMA("bf16");
  }
#undef MEZZO_WGMMA
}

#undef MEZZO_16
#undef MEZZO_4

/// The inverse of `load_matrices`.
inline void store_matrices(unsigned row, const unsigned (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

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
