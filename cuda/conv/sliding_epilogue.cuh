#pragma once

#include "loop.cuh"
#include "math.cuh"
#include "region_sums.cuh"
#include "sliding_strip.cuh"

/// Takes a strip's finished rows through a formula to memory, and sums its last kSums results.
/// `Loads` is a FlatFormula's, whose streams and outputs all lie as the target does.
template <class P, class Loads>
class SlidingEpilogue {
  using Formula = typename Loads::Of;
  using S = Strip<P>;
  using Total = typename P::Total;
  static constexpr int kLanes = P::kLanes, kStrip = P::kStrip, kSums = P::kSums;

 public:
  struct Arguments {
    /// The images of a sample.
    int64 depth;
    Partials partials;
    typename Formula::Slots slots;
  };
  using Row = typename Formula::Inputs[kStrip];

  SlidingEpilogue(const Arguments& arguments, const S& strip)
      : arguments_(arguments), strip_(strip) {
    if (!strip.exists) return;
    const int sample = strip.image / static_cast<unsigned>(arguments.depth);
    Formula::template load<Loads::kFixed>(fixed_, arguments.slots,
                                          {{sample, 0, strip.channel}, kLanes});
  }

  /// The nearest element stands in for one outside the image, so that no load is behind a branch.
  void load(Row& inputs, int row) const {
    const int first =
        strip_.offset(max(min(row, strip_.target.height - 1), 0), strip_.left, strip_.target);
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      inputs[j] = fixed_;
      Formula::template load<~Loads::kFixed & ~kSubject>(
          inputs[j], arguments_.slots, Place{is_inside(j) ? first + j * P::kChannels : first});
    }
    Loads::each_stream(fixed_, [&](const auto& pack, int slot, int /*piece*/) {
      strip_.template prefetch<kStrip>(reinterpret_cast<const void*>(arguments_.slots[slot].word),
                                       sizeof(pack) / kLanes, row + S::kStepsAhead * P::H::kTargets,
                                       strip_.left, strip_.target);
    });
  }

  void finish(Row& inputs, int row, const float (&products)[kStrip][kLanes]) {
    const int first = strip_.offset(row, strip_.left, strip_.target);
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      inputs[j].in0 = S::narrow(products[j]);
      typename Formula::Results results;
      Formula::compute(results, inputs[j]);
      add(results, j);
      if (!is_inside(j)) continue;
      const Place place{first + j * P::kChannels};
      Formula::store(results, arguments_.slots, place);
      if constexpr (P::kKeeps) {
        *reinterpret_cast<typename S::Channels*>(
            reinterpret_cast<typename P::T*>(arguments_.slots[0].word) + place.at) = inputs[j].in0;
      }
    }
  }

  /// Stores the block's part of the sums. All its threads take part.
  void add_up() const {
    if constexpr (kSums > 0) {
      __shared__ Total of_thread[kSums][P::kThreads * kLanes];
#pragma unroll
      for (int s = 0; s < kSums * kLanes; ++s)
        of_thread[s / kLanes][threadIdx.x * kLanes + s % kLanes] = totals_[s / kLanes][s % kLanes];
      __syncthreads();
#pragma unroll
      for (int s = 0; s < kSums; ++s)
        S::template add_up_items<1>(of_thread[s], static_cast<Total*>(arguments_.partials[s]));
    }
  }

 private:
  static constexpr uint64 kSubject = 1;
  /// An array cannot be empty.
  static constexpr int kRoomForSums = kSums > 0 ? kSums : 1;

  /// As a Chunk, but with one offset for all tensors, whose steps are then constants.
  struct Place {
    static constexpr int count = kLanes;
    int offset(const auto& /*slot*/) const { return at; }
    static int step(const auto& /*slot*/) { return 1; }
    int at;
  };

  bool is_inside(int j) const { return P::kWholeStrips || strip_.left + j < strip_.target.width; }

  /// Those of a row's j-th column.
  void add(const typename Formula::Results& results, int j) {
#pragma unroll
    for (int s = 0; s < kSums * kLanes; ++s) {
      const int sum = s / kLanes, lane = s % kLanes;
      const float term = is_inside(j) ? results[Formula::kResults - kSums + sum][lane] : 0;
      add_term<typename P::T>(totals_[sum][lane], few_[sum][lane], term, j, kStrip);
    }
  }

  const Arguments& arguments_;
  const S& strip_;
  typename Formula::Inputs fixed_;
  float few_[kRoomForSums][kLanes];
  Total totals_[kRoomForSums][kLanes] = {};
};
