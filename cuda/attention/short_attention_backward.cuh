#pragma once

#include "short_attention.cuh"

/// The product of a row of two tiles, which two neighbouring threads share.
template <class T, int kColumns>
__device__ float row_product(const Tile<T, kColumns>& a, const Tile<T, kColumns>& b, int row) {
  using Piece = typename Tile<T, kColumns>::Piece;
  float sum = 0;
#pragma unroll
  for (int step = 0; step < a.kSteps; ++step) {
    const int column = (threadIdx.x % 2 * a.kSteps + step) * 8;
    const Piece x = *reinterpret_cast<const Piece*>(a.at(row, column)),
                y = *reinterpret_cast<const Piece*>(b.at(row, column));
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += convert<float>(x.values[i]) * convert<float>(y.values[i]);
  }
  return sum + __shfl_xor_sync(~0U, sum, 1);
}

/// Each warp first takes 16 keys through the queries, for the gradients of those keys and their
/// values. It leaves the gradient of their scores in shared memory, and then takes 16 queries.
/// `kCompact` is for GPUs with little shared memory: it keeps the values in registers, so that the
/// scores can take their tile too.
template <class F, bool kCompact = false>
__global__ void __launch_bounds__(F::kThreads,
                                  (F::kFeatures <= 64 && !kCompact ? 512 : 256) / F::kThreads)
    short_attention_backward(const __grid_constant__ AttentionBackwardArguments b) {
  wait_for_earlier_kernels();
  using T = typename F::T;
  using Head = typename F::Head;
  const AttentionArguments& a = b.forward;
  extern __shared__ uint4 tiles[];
  __shared__ typename Problem<F>::Shared shared;
  __shared__ float2 log_sum_and_overlap[F::kLongest];
  const Problem<F> problem(a, shared);
  if (problem.is_rest()) {
    problem.clear(b.dquery);
    problem.clear(b.dkey);
    return problem.clear(b.dvalue);
  }

  const int queries = problem.queries, keys = problem.keys;
  const Head query{reinterpret_cast<T*>(tiles)}, key{query.at(F::kLongest, 0)},
      doutput{key.at(F::kLongest, 0)}, value{doutput.at(F::kLongest, 0)},
      output{value.at(F::kLongest, 0)};
  // [keys, queries], once the output has been used.
  const Tile<T, F::kLongest> dscores{kCompact ? value.data : output.data};
  const int own_row = threadIdx.x / 2;
  const float log_sum = own_row < queries ? problem.log_sums()[own_row] : highest<float>();
  problem.template prepare<5>([&](int tile) {
    if (tile == 0) doutput.fetch(problem.rows(b.doutput, queries));
    if (tile == 1) output.fetch(problem.rows(a.output, queries));
    if (tile == 2) query.fetch(problem.rows(a.query, queries));
    if (tile == 3) key.fetch(problem.rows(a.key, keys));
    if (tile == 4) value.fetch(problem.rows(a.value, keys));
  });

  const int first = threadIdx.x / kWarp * 16;
  if (first < queries) {
    const float overlap = row_product(doutput, output, own_row);
    if (threadIdx.x % 2 == 0) log_sum_and_overlap[own_row] = {log_sum, overlap};
  }
  unsigned own_values[Head::kSteps][4];
  if (kCompact && first < keys) value.load(own_values, first);
  __syncthreads();

  Sums<Head::kWidth> dkey = {}, dvalue = {};
  const auto deliver_through = [&](const Head& spare) {
    spare.deliver(dvalue, first, problem.rows(b.dvalue, keys));
    spare.deliver(dkey, first, problem.rows(b.dkey, keys));
  };
  if (first < keys) {
    const float scale = a.scale, boost = a.boost;
    const float added[2] = {shared.added[first + row_of(0)], shared.added[first + row_of(2)]};
    unsigned own_keys[Head::kSteps][4];
    key.load(own_keys, first);
#pragma unroll 1
    for (int from = F::kCausal ? first : 0; from < queries; from += 16) {
      if (!kCompact) value.load(own_values, first);
      Sums<16> weights = {}, gradient = {};
      query.compare(weights, own_keys, from);
      doutput.compare(gradient, own_values, from);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int column = from + column_of(n / 2, n);
        const float2 statistics = log_sum_and_overlap[column];
        const unsigned kept =
            F::kDrops ? shared.kept[first / 32][column] >> (first % 32 + row_of(0)) : ~0U;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float &x = weights[n / 2][2 * half + n % 2], &dx = gradient[n / 2][2 * half + n % 2];
          const float score =
              problem.score(x, scale, added[half], column, first + row_of(2 * half));
          const float weight = fast_exp(score - statistics.x),
                      factor = (kept & 1U << 8 * half) != 0 ? boost : 0;
          x = weight * factor;
          dx = weight * scale * fmaf(dx, factor, -statistics.y);
        }
      }
      unsigned rounded[4];
      round_to_operand<T>(rounded, weights[0], weights[1]);
      doutput.mix(dvalue, rounded, from);
      round_to_operand<T>(rounded, gradient[0], gradient[1]);
      query.mix(dkey, rounded, from);
      dscores.put(rounded, first, from);
    }
    if (!kCompact) deliver_through(value);
  }
  __syncthreads();
  if (kCompact && first < keys) deliver_through(doutput);

  if (first >= queries) return;
  Sums<Head::kWidth> dquery = {};
#pragma unroll 2
  for (int from = 0; from < (F::kCausal ? min(keys, first + 16) : keys); from += 16) {
    unsigned rounded[4];
    dscores.load_transposed(rounded, from, first);
    key.mix(dquery, rounded, from);
  }
  query.deliver(dquery, first, problem.rows(b.dquery, queries));

  if (b.dproducts.data == nullptr) return;
  const Rows<T> dproducts = problem.rows(b.dproducts, queries);
#pragma unroll 2
  for (int from = 0; from < keys; from += 16) {
    unsigned pairs[4];
    dscores.load_transposed(pairs, from, first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first + row_of(i % 2 * 2), column = from + column_of(i / 2, 0);
      if (row < queries)
        *reinterpret_cast<unsigned*>(dproducts.data + row * dproducts.stride + column) = pairs[i];
    }
  }
}
