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
