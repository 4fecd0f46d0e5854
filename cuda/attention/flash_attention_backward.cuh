#pragma once

#include "flash_attention.cuh"

// A block takes whole heads, one after another, so nothing is added up across blocks and the result
// repeats exactly. It holds 128 keys at a time, and takes them through the queries in steps of 64.
// Two warp groups have half of those keys each. A third fetches, and prepares each step's numbers.

struct FlashBackwardArguments {
  TensorMap query, key, value, doutput;
  int64 features;
  /// For each block and query: the gradient so far, between one set of keys and the next.
  float4* dquery_sums;
  AttentionBackwardArguments backward;
};

template <class F>
class FlashBackward {
  using T = typename F::T;
  static constexpr int kGroups = 2, kKeys = kGroups * kSide;
  static constexpr int kKeySets = 2, kSteps = 4, kMostQueries = 2048;

 public:
  static constexpr int kThreads = (kGroups + 1) * kWarpGroup;

  struct Shared {
    struct KeySet {
      Square keys[kGroups], values[kGroups];
    };
    struct Step {
      Square query, doutput;
    };
    /// [keys, queries].
    struct ScoreGradients {
      Square of_group[kGroups];
    };
    Ring<KeySet, kKeySets> key_sets;
    Ring<Step, kSteps> steps;
    Ring<ScoreGradients, 3> dscores;
    PanelOf<16> of_warp[kGroups * kWarpsOfGroup];
    float added[kKeySets][kKeys];
    /// For each query of a step: what its scores are lowered by, and its overlap.
    alignas(16) float shifts[kSteps][kSide], overlaps[kSteps][kSide];
    /// Both for all of a head's queries, from its first set of keys on.
    float2 of_head[kMostQueries];
    /// A bit for each weight that dropout keeps: a word for 32 keys and one query.
    alignas(16) unsigned kept[kSteps][kKeys / 32][kSide];
  };

  FlashBackward(const FlashBackwardArguments& arguments, Shared& shared)
      : arguments_(arguments),
        a_(arguments.backward.forward),
        shared_(shared),
        steps_(squares_along(a_.queries)),
        key_sets_((squares_along(a_.keys) + kGroups - 1) / kGroups) {}

  void run() {
    if (threadIdx.x == 0) {
      // Each thread arrives for the numbers that it stores or loads, so that racecheck can follow.
      shared_.key_sets.start(1 + kWarpGroup, kGroups * kWarpGroup);
      shared_.steps.start(1 + kWarpGroup, kGroups * kWarpGroup);
      shared_.dscores.start(kGroups * kWarpsOfGroup, kWarpsOfGroup);
    }
    __syncthreads();
    if (const int group = warp_group(); group == kGroups) {
      lower_registers<88>();
      const Dropout dropout(a_, F::kDrops);
      for_each_key_set([&](const FlashHead& head, int set) { prepare_keys(head, set, dropout); });
    } else {
      raise_registers<208>();
      for_each_key_set([&](const FlashHead& head, int set) { take_keys(head, set, group); });
    }
  }

 private:
  static int member() { return threadIdx.x % kWarpGroup; }
  static bool is_fetcher() { return __shfl_sync(~0U, member() / kWarp, 0) == 0 && is_elected(); }
  /// Earlier queries see none of a set's keys.
  static int first_step(int set) { return F::kCausal ? set * kGroups : 0; }

  void for_each_key_set(auto work) {
    for (int number = blockIdx.x; number < a_.sequences * a_.heads; number += gridDim.x) {
      const FlashHead head(a_, number, arguments_.features);
      for (int set = 0; set < key_sets_; ++set, ++set_turn_) work(head, set);
    }
  }

  void prepare_keys(const FlashHead& head, int set, const Dropout& dropout) {
    if (const int next = head.number + gridDim.x;
        set + 1 == key_sets_ && next < a_.sequences * a_.heads)
      prefetch_outputs({a_, next, head.features}, member());
    const float added = F::kMasked ? head.added<F>(a_, set * kKeys + member()) : 0;
    shared_.key_sets.wait_until_free(set_turn_);
    Barrier& filled = shared_.key_sets.filled(set_turn_);
    if (is_fetcher()) {
      auto& [keys, values] = shared_.key_sets[set_turn_];
      filled.arrive_and_expect(sizeof(keys) + sizeof(values));
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        head.fetch(keys[group], arguments_.key, set * kKeys + group * kSide, filled);
        head.fetch(values[group], arguments_.value, set * kKeys + group * kSide, filled);
      }
    }
    if (F::kMasked) shared_.added[set_turn_ % kKeySets][member()] = added;
    filled.arrive();
#pragma unroll 1
    for (int step = first_step(set); step < steps_; ++step, ++turn_)
      prepare_step(head, set, step, dropout);
  }

  void prefetch_outputs(const FlashHead& head, int query) const {
    if (query >= a_.queries) return;
    prefetch_line(head.row<T>(a_.output, query));
    prefetch_line(head.row<T>(arguments_.backward.doutput, query));
    prefetch_line(a_.log_sums + head.number * a_.queries + query);
  }

  /// Half of a query's output and of that one's gradient: two neighbouring threads share a query.
  struct Outputs {
    static constexpr int kPieces = kSide / 16;
    Pack<T, 8> values[kPieces], gradients[kPieces];
    float log_sum;
  };

  /// No load is behind a branch, so all are in flight at once.
  Outputs load_outputs(const FlashHead& head, int query) const {
    const int nearest = min(query, static_cast<int>(a_.queries) - 1);
    Outputs outputs;
    outputs.log_sum = a_.log_sums[head.number * a_.queries + nearest];
#pragma unroll
    for (int i = 0; i < Outputs::kPieces; ++i) {
      const int column = min((2 * i + member() % 2) * 8, head.features - 8);
      outputs.values[i] =
          *reinterpret_cast<const Pack<T, 8>*>(head.row<T>(a_.output, nearest) + column);
      outputs.gradients[i] = *reinterpret_cast<const Pack<T, 8>*>(
          head.row<T>(arguments_.backward.doutput, nearest) + column);
    }
    if (member() < kSide) prefetch_outputs(head, query - member() / 2 + kWarpGroup + member());
    return outputs;
  }

  /// What a query's scores are lowered by, and the product of its output and that one's gradient.
  float2 numbers_of(const FlashHead& head, int query, const Outputs& outputs) const {
    float overlap = 0;
#pragma unroll
    for (int i = 0; i < Outputs::kPieces; ++i) {
      float part = 0;
#pragma unroll
      for (int k = 0; k < 8; ++k)
        part += convert<float>(outputs.values[i].values[k]) *
                convert<float>(outputs.gradients[i].values[k]);
      overlap += (2 * i + member() % 2) * 8 < head.features ? part : 0;
    }
    overlap += __shfl_xor_sync(~0U, overlap, 1);
    // For a query that sees no key, cuDNN's forward pass leaves the other infinity.
    const float log_sum = outputs.log_sum;
    if (query >= a_.queries || log_sum == lowest<float>()) return {highest<float>(), 0};
    return {F::kMasked ? log_sum : log_sum * kLog2e, overlap};
  }

  void prepare_step(const FlashHead& head, int set, int step, const Dropout& dropout) {
    const int slot = turn_ % kSteps;
    shared_.steps.wait_until_free(turn_);
    Barrier& filled = shared_.steps.filled(turn_);
    if (is_fetcher()) {
      filled.arrive_and_expect(2 * sizeof(Square));
      head.fetch(shared_.steps[turn_].query, arguments_.query, step * kSide, filled);
      head.fetch(shared_.steps[turn_].doutput, arguments_.doutput, step * kSide, filled);
    }
    __syncwarp();
    const int query = step * kSide + member() / 2;
    // They arrive while the noise is drawn.
    Outputs outputs;
    if (set == 0) outputs = load_outputs(head, query);
    if constexpr (F::kDrops) {
      const uint64 row = dropout.row(head.number, step * kSide + member() % kSide);
#pragma unroll 1
      for (int word = member() / kSide; word < kKeys / 32; word += kWarpGroup / kSide) {
        unsigned bits = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i)
          bits |= dropout.kept(row + (set * kKeys / 4 + 8 * word + i)) << 4 * i;
        shared_.kept[slot][word][member() % kSide] = bits;
      }
    }
    const float2 numbers = set == 0 ? numbers_of(head, query, outputs) : shared_.of_head[query];
    if (member() % 2 == 0) {
      if (set == 0) shared_.of_head[query] = numbers;
      shared_.shifts[slot][member() / 2] = numbers.x;
      shared_.overlaps[slot][member() / 2] = numbers.y;
    }
    filled.arrive();
  }

  /// The groups take the queries' gradients in turn, a step late, so that neither waits for the
  /// other.
  void take_keys(const FlashHead& head, int set, int group) {
    shared_.key_sets.wait_until_filled(set_turn_);
    SquareSums dkey = {}, dvalue = {};
    const int first_key = set * kKeys + group * kSide;
#pragma unroll 1
    for (int step = first_step(set); step < steps_; ++step, ++turn_) {
      take_step(dkey, dvalue, group, first_key, step * kSide);
      if (step > first_step(set) && step % kGroups != group) add_to_dquery(head, set, step - 1);
    }
    const float scale = a_.scale, boost = a_.boost;
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      dkey[i] *= scale;
      if (F::kDrops) dvalue[i] *= boost;
    }
    deliver(head, dvalue, arguments_.backward.dvalue, first_key, a_.keys);
    deliver(head, dkey, arguments_.backward.dkey, first_key, a_.keys);
    if (steps_ > first_step(set) && steps_ % kGroups != group) add_to_dquery(head, set, steps_ - 1);
    shared_.key_sets.emptied(set_turn_).arrive();
  }

  void deliver(const FlashHead& head, const SquareSums& sums, const Strided& x, int first,
               int count) const {
    head.deliver<T>(sums, shared_.of_warp[threadIdx.x / kWarp].bytes, x, first, count);
  }

  /// The entry of a step's table for the query of a square's entry i. Two are loaded at once.
  template <class Number>
  static Number of_query(const Number (&table)[kSide], int i) {
    return reinterpret_cast<const Pack<Number, 2>*>(table)[i / 4 * 4 + threadIdx.x % 4]
        .values[i % 2];
  }

  /// Its squares are [keys, queries].
  void take_step(SquareSums& dkey, SquareSums& dvalue, int group, int first_key, int first_query) {
    const auto& [keys, values] = shared_.key_sets[set_turn_];
    const auto& [query, doutput] = shared_.steps[turn_];
    const int slot = turn_ % kSteps;
    SquareSums weights, gradient;
    shared_.steps.wait_until_filled(turn_);
    start_comparing<T>(weights, keys[group], query);
    start_comparing<T>(gradient, values[group], doutput);
    wait_for_gemms<1>(weights);

    const float scale = a_.scale, boost = a_.boost;
    const bool is_partly_hidden = (!F::kMasked && first_key + kSide > a_.keys) ||
                                  (F::kCausal && first_key + kSide > first_query);
    SquareSums own;
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      const float shift = of_query(shared_.shifts[slot], i);
      if constexpr (F::kMasked) {
        const float added = shared_.added[set_turn_ % kKeySets][group * kSide + row_in_square(i)];
        own[i] = fast_exp(fmaf(weights[i], scale, added) - shift);
      } else {
        own[i] = fast_exp2(fmaf(weights[i], scale * kLog2e, -shift));
      }
    }
    if (is_partly_hidden) {
#pragma unroll
      for (int i = 0; i < kSide / 2; ++i) {
        const int key = first_key + row_in_square(i);
        if (key >= a_.keys || (F::kCausal && column_in_square(i) < key - first_query)) own[i] = 0;
      }
    }
    wait_for_gemms<0>(gradient);

    SquareSums dscores;
    const auto& kept = shared_.kept[slot][(group * kSide + row_in_square(0)) / 32];
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      const float overlap = of_query(shared_.overlaps[slot], i);
      if constexpr (F::kDrops) {
        const bool is_kept = (of_query(kept, i) & 1U << row_in_square(i) % 32) != 0;
        dscores[i] = own[i] * (is_kept ? fmaf(gradient[i], boost, -overlap) : -overlap);
        if (!is_kept) own[i] = 0;
      } else {
        dscores[i] = own[i] * (gradient[i] - overlap);
      }
    }
    RoundedSquare rounded_weights, rounded_dscores;
    round_square<T>(rounded_weights, own);
    round_square<T>(rounded_dscores, dscores);
    shared_.dscores.wait_until_free(turn_);
    store_rows(shared_address(&shared_.dscores[turn_]) + threadIdx.x / kWarp * 16 * kPanelRowBytes,
               rounded_dscores);
    start_mixing<T>(dvalue, rounded_weights, doutput);
    start_mixing<T>(dkey, rounded_dscores, query);
    publish_shared_stores();
    shared_.dscores.filled(turn_).arrive_as_warp();
    wait_for_gemms<0>(dkey, dvalue);
#pragma unroll
    for (int k = 0; k < kSide / 16; ++k) pin(rounded_weights[k]), pin(rounded_dscores[k]);
    shared_.steps.emptied(turn_).arrive();
  }

  /// For the step of the turn before this. Each thread reads only the sums that it has stored.
  void add_to_dquery(const FlashHead& head, int set, int step) {
    constexpr int kPacks = kSide / 8;
    float4* const sums = arguments_.dquery_sums +
                         (int64{blockIdx.x} * steps_ + step) * kPacks * kWarpGroup + member();
    float4 earlier[kPacks] = {};
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (set > 0) earlier[i] = __ldcg(sums + i * kWarpGroup);
    }
    const uint64 left = describe_panels(shared_address(&shared_.dscores[turn_ - 1])),
                 right = describe_panels(shared_address(shared_.key_sets[set_turn_].keys));
    SquareSums dquery;
    shared_.dscores.wait_until_filled(turn_ - 1);
    begin_gemms();
#pragma unroll
    for (int k = 0; k < kKeys / 16; ++k) {
      multiply_panels<T, true, true>(dquery, left + k * kPanelStep<true>,
                                     right + k * kPanelStep<true>, k > 0);
    }
    end_gemms();
    wait_for_gemms<0>(dquery);
    shared_.dscores.emptied(turn_ - 1).arrive_as_warp();

    SquareSums total;
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i)
      total[i] =
          fmaf(dquery[i], static_cast<float>(a_.scale), reinterpret_cast<const float*>(earlier)[i]);
    if (set + 1 == key_sets_ || step < first_step(set + 1))
      return deliver(head, total, arguments_.backward.dquery, step * kSide, a_.queries);
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      __stcg(sums + i * kWarpGroup,
             float4{total[4 * i], total[4 * i + 1], total[4 * i + 2], total[4 * i + 3]});
    }
  }

  const FlashBackwardArguments& arguments_;
  const AttentionArguments& a_;
  Shared& shared_;
  int steps_, key_sets_;
  /// How many steps, and sets of keys, this thread has been through.
  unsigned turn_ = 0, set_turn_ = 0;
};

template <class F, int kSharedBytes>
__global__ void __launch_bounds__(FlashBackward<F>::kThreads, 1)
    flash_attention_backward(const __grid_constant__ FlashBackwardArguments arguments) {
  wait_for_earlier_kernels();
  using Shared = typename FlashBackward<F>::Shared;
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);
  FlashBackward<F>(arguments, aligned_shared_memory<Shared>()).run();
}
