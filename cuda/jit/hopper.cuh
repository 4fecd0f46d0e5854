#pragma once

#include "barriers.cuh"

// Hopper's own instructions: TMA, and GEMMs that a group of four warps makes straight from shared
// memory. Addresses are those of `shared_address`.

constexpr int kWarpsOfGroup = 4, kWarpGroup = kWarpsOfGroup * kWarp;

/// True in one thread of a warp, in a way that lets the compiler keep the rest uniform.
inline bool is_elected() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// A warp group gives registers up, or waits for those that another has given up.
template <int kRegisters>
void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// As results of a shuffle, the compiler knows these to be the same in a whole warp.
inline int warp_of_block() { return __shfl_sync(~0U, threadIdx.x / kWarp, 0); }
inline int warp_group() { return __shfl_sync(~0U, threadIdx.x / kWarpGroup, 0); }

/// Dynamic shared memory as a struct of panels, for which it needs `alignof(Shared)` spare bytes.
template <class Shared>
Shared& aligned_shared_memory() {
  extern __shared__ unsigned char unaligned[];
  return *reinterpret_cast<Shared*>(unaligned + -shared_address(unaligned) % alignof(Shared));
}

/// TMA fetches blocks of a matrix whose rows are this long, and lays them out as a
/// panel: rows of 128 bytes, in which the 16-byte chunks are permuted to avoid bank conflicts.
constexpr int kPanelColumns = 64, kPanelRowBytes = 128;

template <int kRows>
struct alignas(1024) PanelOf {
  unsigned char bytes[kRows * kPanelRowBytes];
};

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
  /// The first columns of matrix [outer, inner] of a four-dimensional tensor.
  void fetch(unsigned to, int outer, int inner, int row, Barrier& done) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {0, %2, %3, %4}], [%5];" ::"r"(to),
        "l"(this), "r"(row), "r"(inner), "r"(outer), "r"(done.address())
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
#define MEZZO_32(i) MEZZO_16(i), MEZZO_16(i + 16)

/// Brackets the GEMMs of a warp group that finish together.
inline void begin_gemms() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void end_gemms() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all but the last kPending brackets, after which `finished` may be used.
template <int kPending>
void wait_for_gemms(auto&... finished) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(finished), ...);
}

#define MEZZO_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define MEZZO_FIRST_32                       \
  MEZZO_FIRST_16                             \
  ", %16, %17, %18, %19, %20, %21, %22, %23" \
  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MEZZO_FIRST_48                       \
  MEZZO_FIRST_32                             \
  ", %32, %33, %34, %35, %36, %37, %38, %39" \
  ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MEZZO_FIRST_64                       \
  MEZZO_FIRST_48                             \
  ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MEZZO_FIRST_96                                                               \
  MEZZO_FIRST_64                                                                     \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"

/// Within a bracket, starts values [64, 2 kCount] = a [64, 16] b [16, 2 kCount], or += if `adds`.
/// Warp w holds rows 16w on, as `multiply_add` holds each eight columns. K runs along the rows of
/// each operand's panel, or down them if that operand is transposed.
template <class T, bool kTransposesA, bool kTransposesB, int kCount>
void multiply_panels(float (&values)[kCount], uint64 a, uint64 b, bool adds) {
#define MEZZO_WGMMA(type, columns, sums, flag, operands, transposed, ...)                     \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " flag                                          \
               ", 0;"                                                                         \
               "wgmma.mma_async.sync.aligned.m64n" columns "k16.f32." type "." type " {" sums \
               "}, " operands ", p, 1, 1, " transposed ";}"                                   \
               : __VA_ARGS__                                                                  \
               : "l"(a), "l"(b), "r"(int{adds}), "n"(int{kTransposesA}), "n"(int{kTransposesB}))
#define MEZZO_OF_EACH_WIDTH(type)                                                         \
  if constexpr (kCount == 16) {                                                           \
    MEZZO_WGMMA(type, "32", MEZZO_FIRST_16, "%18", "%16, %17", "%19, %20", MEZZO_16(0));  \
  } else if constexpr (kCount == 32) {                                                    \
    MEZZO_WGMMA(type, "64", MEZZO_FIRST_32, "%34", "%32, %33", "%35, %36", MEZZO_32(0));  \
  } else if constexpr (kCount == 48) {                                                    \
    MEZZO_WGMMA(type, "96", MEZZO_FIRST_48, "%50", "%48, %49", "%51, %52", MEZZO_32(0),   \
                MEZZO_16(32));                                                            \
  } else if constexpr (kCount == 64) {                                                    \
    MEZZO_WGMMA(type, "128", MEZZO_FIRST_64, "%66", "%64, %65", "%67, %68", MEZZO_32(0),  \
                MEZZO_32(32));                                                            \
  } else {                                                                                \
    static_assert(kCount == 96);                                                          \
    MEZZO_WGMMA(type, "192", MEZZO_FIRST_96, "%98", "%96, %97", "%99, %100", MEZZO_32(0), \
                MEZZO_32(32), MEZZO_32(64));                                              \
  }
  if constexpr (kSame<T, type::float16>) {
    MEZZO_OF_EACH_WIDTH("f16")
  } else {
    MEZZO_OF_EACH_WIDTH("bf16")
  }
#undef MEZZO_OF_EACH_WIDTH
#undef MEZZO_WGMMA
}

/// What moves the description of a panel on by 16 along K.
template <bool kTransposed>
constexpr int kPanelStep = kTransposed ? kPanelRowBytes : 2;

/// A warp group's [64, 128] sums.
template <class T>
struct GroupSums {
  static constexpr int kRows = 64, kColumns = 128;

  template <bool kTransposed>
  void multiply(uint64 a, uint64 b, bool adds) {
    multiply_panels<T, false, kTransposed>(values, a, b, adds);
  }
  void begin() { begin_gemms(); }
  void end() { end_gemms(); }
  template <int kPending>
  void wait() {
    wait_for_gemms<kPending>();
    if constexpr (kPending == 0) pin(values);
  }

  float values[kColumns / 2];
};

/// Within a bracket, starts values [64, 64] += weights [64, 16] rows [16, 64]. Each
/// warp holds its weights as `multiply_add` holds `a`, and the rows are a panel's.
template <class T>
void add_weighted_rows(float (&values)[kPanelColumns / 2], const unsigned (&weights)[4],
                       uint64 rows) {
#define MEZZO_WGMMA(type)                                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" MEZZO_FIRST_32 \
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"                                     \
               : MEZZO_32(0)                                                                   \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(rows))
  if constexpr (kSame<T, type::float16>) {
    MEZZO_WGMMA("f16");
  } else {
    MEZZO_WGMMA("bf16");
  }
#undef MEZZO_WGMMA
}

#undef MEZZO_FIRST_96
#undef MEZZO_FIRST_64
#undef MEZZO_FIRST_48
#undef MEZZO_FIRST_32
#undef MEZZO_FIRST_16
#undef MEZZO_32
#undef MEZZO_16
#undef MEZZO_4

/// The inverse of `load_matrices`.
inline void store_matrices(unsigned row, const unsigned (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}
