#pragma once

#include "common.cuh"

// The matrix instructions that every GPU from Ampere on has, and the copies that feed them. A whole
// warp executes each together. Below, g is lane / 4, t is lane % 4, and a register holds two
// neighbouring 16-bit values, the first in its low half.

/// sums [16, 8] += a [16, 16] b [16, 8], for T of float16 or bfloat16.
///   a[0]: row g, columns 2t and 2t+1; a[1]: row g+8; a[2], a[3]: the same, 8 columns on.
///   b[0]: column g, rows 2t and 2t+1; b[1]: 8 rows on.
///   sums[0], sums[1]: row g, columns 2t and 2t+1; sums[2], sums[3]: row g+8.
template <class T>
__device__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define MEZZO_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kSame<T, type::float16>) {
    MEZZO_MMA("f16");
  } else {
    static_assert(kSame<T, type::bfloat16>);
    MEZZO_MMA("bf16");
  }
#undef MEZZO_MMA
}

/// Two values, rounded to T, as one register.
template <class T>
__device__ unsigned pack_pair(float low, float high) {
  unsigned pair;
  if constexpr (kSame<T, type::float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// The inverse, for bfloat16. `convert` would take two instructions for the high half.
__device__ inline float2 unpack_bfloat16_pair(unsigned pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

constexpr float kLog2e = 1.442695041F;

/// One instruction, and far nearer than the 16 bits in which its result is multiplied.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The form of a pointer into shared memory that the functions below take. It counts bytes.
__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Loads 2 or 4 matrices of [8, 8] 16-bit values. Lane 8i + r gives the address of row r of
/// matrix i, a multiple of 16. Each lane gets row g, columns 2t and 2t+1 of each matrix; or with
/// kTransposed column g, rows 2t and 2t+1.
template <bool kTransposed = false, int kCount>
__device__ void load_matrices(unsigned (&to)[kCount], unsigned row) {
#define MEZZO_LDMATRIX(form)                                                                \
  if constexpr (kCount == 4) {                                                              \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                       \
                 : "r"(row));                                                               \
  } else {                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0, %1}, [%2];"         \
                 : "=r"(to[0]), "=r"(to[1])                                                 \
                 : "r"(row));                                                               \
  }
  static_assert(kCount == 2 || kCount == 4);
  if constexpr (kTransposed) {
    MEZZO_LDMATRIX(".trans")
  } else {
    MEZZO_LDMATRIX("")
  }
#undef MEZZO_LDMATRIX
}

/// Starts one thread's copy of 4, 8 or 16 aligned bytes from global to shared memory. Unless it is
/// `present`, the source is not read and zeros are stored. Copies of 16 bytes bypass the L1 cache,
/// and with kReadsOn bring the 256 bytes around them into the L2 cache.
template <int kBytes = 16, bool kReadsOn = false>
__device__ void copy_async(unsigned to, const void* from, bool present = true) {
  const int read = present ? kBytes : 0;
  if constexpr (kBytes == 16 && kReadsOn) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(read)
                 : "memory");
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(read)
                 : "memory");
  }
}

/// The copies that this thread has started since the last call become a group.
__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's last kPending groups. Others see the data after a barrier.
template <int kPending>
__device__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline void wait_for_copies() {
  end_copy_group();
  wait_for_copy_groups<0>();
}
