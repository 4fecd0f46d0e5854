#pragma once

#include "hopper.cuh"

/// Fetches the box of `Launcher::box_map` whose first element is `at`, outermost dimension first.
/// Zeros stand for what lies outside the tensor. `to` is a multiple of 1024.
template <int kRank>
void fetch_box(const TensorMap& map, unsigned to, const int (&at)[kRank], Barrier& done) {
  if constexpr (kRank == 3) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
        "l"(&map), "r"(done.address()), "r"(at[2]), "r"(at[1]), "r"(at[0])
        : "memory");
  } else {
    static_assert(kRank == 5);
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
        "l"(&map), "r"(done.address()), "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0])
        : "memory");
  }
}

/// Names an operand in a box whose rows have 64 or 128 bytes. Chunks are permuted by their address,
/// so it may start at any row, and each eight of its rows anywhere after the eight before.
inline uint64 describe_rows(unsigned address, int row_bytes, uint64 between_eight_rows,
                            int panel_bytes = 16) {
  constexpr uint64 kWindow = 0x3FFFF;
  const uint64 permutation = row_bytes == kPanelRowBytes ? 1 : 2;
  return permutation << 62 | between_eight_rows / 16 << 32 | panel_bytes / 16 << 16 |
         (address & kWindow) / 16;
}

/// Brackets the products of a warp group that finish together.
inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all but the last kPending brackets.
template <int kPending>
void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define MEZZO_TO_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define MEZZO_TO_32 \
  MEZZO_TO_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MEZZO_TO_48 \
  MEZZO_TO_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define MEZZO_TO_64 \
  MEZZO_TO_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MEZZO_TO_96                                                                  \
  MEZZO_TO_64                                                                        \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define MEZZO_4(i) "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define MEZZO_16(i) MEZZO_4(i), MEZZO_4(i + 4), MEZZO_4(i + 8), MEZZO_4(i + 12)

/// Within a bracket, starts values [64, 2 kCount] += a [64, 16] b [16, 2 kCount]. K runs along the
/// rows of each operand, or down them if that operand is transposed.
template <class T, bool kTransposesA, bool kTransposesB, int kCount>
void add_product(float (&values)[kCount], uint64 a, uint64 b) {
#define MEZZO_WGMMA(type, columns, sums, operands, transposed, ...)                              \
  if constexpr (2 * kCount == columns) {                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type " {" sums \
                 "}, " operands ", 1, 1, 1, " transposed ";"                                     \
                 : __VA_ARGS__                                                                   \
                 : "l"(a), "l"(b), "n"(int{kTransposesA}), "n"(int{kTransposesB}));              \
  }
#define MEZZO_OF_EACH_WIDTH(type)                                                        \
  MEZZO_WGMMA(type, 32, MEZZO_TO_16, "%16, %17", "%18, %19", MEZZO_16(0))                \
  MEZZO_WGMMA(type, 64, MEZZO_TO_32, "%32, %33", "%34, %35", MEZZO_16(0), MEZZO_16(16))  \
  MEZZO_WGMMA(type, 96, MEZZO_TO_48, "%48, %49", "%50, %51", MEZZO_16(0), MEZZO_16(16),  \
              MEZZO_16(32))                                                              \
  MEZZO_WGMMA(type, 128, MEZZO_TO_64, "%64, %65", "%66, %67", MEZZO_16(0), MEZZO_16(16), \
              MEZZO_16(32), MEZZO_16(48))                                                \
  MEZZO_WGMMA(type, 192, MEZZO_TO_96, "%96, %97", "%98, %99", MEZZO_16(0), MEZZO_16(16), \
              MEZZO_16(32), MEZZO_16(48), MEZZO_16(64), MEZZO_16(80))
  if constexpr (kSame<T, type::float16>) {
    MEZZO_OF_EACH_WIDTH("f16")
  } else {
    MEZZO_OF_EACH_WIDTH("bf16")
  }
#undef MEZZO_OF_EACH_WIDTH
#undef MEZZO_WGMMA
}

#undef MEZZO_16
#undef MEZZO_4
#undef MEZZO_TO_96
#undef MEZZO_TO_64
#undef MEZZO_TO_48
#undef MEZZO_TO_32
#undef MEZZO_TO_16
