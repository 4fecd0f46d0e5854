#pragma once

#include "tensor_cores.cuh"

// What the direct convolution kernels share. cuda/conv/direct_tiling.h explains the terms, and
// generates the `Problem` of each kernel. Volumes are dense and channels-last, with under 2^31
// elements.

constexpr int kChunk = 8, kChunkBytes = 16, kStripsAtOnce = 16;

extern __shared__ uint4 direct_memory[];

template <int kTapCount, int kSpanSize, int kStepSize, int kPhaseCount, int kStride, int kFirstTap,
          int kTileSize>
struct Axis {
  static constexpr int kTaps = kTapCount, kSpan = kSpanSize, kStep = kStepSize,
                       kPhases = kPhaseCount, kTile = kTileSize;

  /// The tap that joins place `at` of a window to `phase` of its site. There is none from kTaps on.
  template <bool kBackward>
  __device__ static int tap(int at, int phase) {
    const int tap = kBackward ? kFirstTap + phase - kStride * at : at - kStride * phase;
    return tap < 0 ? kTaps : tap;
  }
};

struct Place {
  int d, h, w;
};

/// A volume in global memory. Along each axis, tile t begins at `t * advance - before`.
struct Volume {
  void* data;
  int64 sizes[3], channels, advance[3], before[3];

  __device__ Place corner(Place tile) const {
    const auto along = [&](int axis, int t) {
      return t * static_cast<int>(advance[axis]) - static_cast<int>(before[axis]);
    };
    return {along(0, tile.d), along(1, tile.h), along(2, tile.w)};
  }
  __device__ bool contains(Place at) const {
    return (static_cast<unsigned>(at.d) < static_cast<unsigned>(sizes[0])) &
           (static_cast<unsigned>(at.h) < static_cast<unsigned>(sizes[1])) &
           (static_cast<unsigned>(at.w) < static_cast<unsigned>(sizes[2]));
  }
  __device__ unsigned offset(int sample, Place at, int channel) const {
    const unsigned depth = sizes[0], height = sizes[1], width = sizes[2];
    return (((sample * depth + at.d) * height + at.h) * width + at.w) *
               static_cast<unsigned>(channels) +
           channel;
  }
};

struct TileGrid {
  int64 along[3], count;

  /// Returns the tile's place in its sample.
  __device__ Place locate(unsigned number, int& sample) const {
    const unsigned depth = along[0], height = along[1], width = along[2];
    const unsigned line = number / width, plane = line / height;
    sample = plane / depth;
    return {static_cast<int>(plane % depth), static_cast<int>(line % height),
            static_cast<int>(number % width)};
  }
};

/// A box of a volume in shared memory. In each position, a band's channels fill whole chunks.
template <int kDepth, int kHeight, int kWidth, int kBands, int kBandChannels, int kVector,
          int kPositionSize, int kLineSize, int kSize>
struct Box {
  static constexpr int kBandChunks = (kBandChannels + kChunk - 1) / kChunk,
                       kBandBytes = kBandChunks * kChunkBytes, kPositionBytes = kPositionSize,
                       kLineBytes = kLineSize, kLayerBytes = kHeight * kLineBytes, kBytes = kSize;

  /// Starts to copy the box at `corner`, with zeros for what lies outside the volume.
  template <int kThreads>
  __device__ static void load(char* box, const Volume& volume, int sample, Place corner,
                              int first_channel) {
    constexpr unsigned kVectors = kBands * kBandChannels / kVector,
                       kCount = kDepth * kHeight * kWidth * kVectors;
    // Single elements pass through registers, several at a time to hide the wait.
    constexpr int kBatch = kVector == 1 ? 8 : 2;
    const auto* data = static_cast<const unsigned short*>(volume.data);
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < kCount; first += kBatch * kThreads) {
      [[maybe_unused]] unsigned short values[kBatch];
      int places[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned number = first + i * kThreads, channel = number % kVectors * kVector,
                       position = number / kVectors, line = position / kWidth,
                       w = position % kWidth;
        places[i] = line * kLineBytes + w * kPositionBytes + channel / kBandChannels * kBandBytes +
                    channel % kBandChannels * 2;
        const Place at{corner.d + static_cast<int>(line / kHeight),
                       corner.h + static_cast<int>(line % kHeight), corner.w + static_cast<int>(w)};
        const bool present = volume.contains(at) & (number < kCount) &
                             (first_channel + channel < static_cast<unsigned>(volume.channels));
        const auto* from =
            data + (present ? volume.offset(sample, at, first_channel + channel) : 0);
        if constexpr (kVector == 1) {
          values[i] = present ? __ldg(from) : 0;
        } else if (number < kCount) {
          copy_async<2 * kVector>(shared_address(box) + places[i], from, present);
        }
      }
#pragma unroll
      for (int i = 0; kVector == 1 && i < kBatch; ++i) {
        if (first + i * kThreads < kCount)
          *reinterpret_cast<unsigned short*>(box + places[i]) = values[i];
      }
    }
  }

  /// Zeros the gaps that `load` leaves, which are multiplied by zeros and so must be finite.
  template <int kThreads>
  __device__ static void clear(char* box) {
    for (int i = threadIdx.x; i < kBytes / kChunkBytes; i += kThreads)
      reinterpret_cast<uint4*>(box)[i] = {};
  }
};

__device__ inline void finish_loading() {
  wait_for_copies();
  __syncthreads();
}

template <class P>
struct Direct : P {
  using D = P::D;
  using H = P::H;
  using W = P::W;
  using Source = P::Source;

  static constexpr int kThreads = P::kWarps * kWarp;
  static constexpr int kBandSources = P::kMerged * P::kGroupSources,
                       kBandTargets = P::kMerged * P::kGroupTargets,
                       kPhases = D::kPhases * H::kPhases * W::kPhases;
  /// A group's target channels in one of the positions that are folded together.
  static constexpr int kPositionTargets = P::kGroupTargets / P::kFold;
  static constexpr int kChunks = D::kSpan * P::kLineChunks, kSteps = (kChunks + 1) / 2;
  static constexpr int kStripsHigh = H::kTile / P::kRows,
                       kRounds = D::kTile * kStripsHigh * W::kTile / kStripsAtOnce;
  /// The lines of the source that a strip reads.
  static constexpr int kLines = (P::kRows - 1) * H::kStep + H::kSpan;
  /// From the window of one site to that of the next.
  static constexpr int kSiteBytes =
      W::kStep * (P::kNarrow ? P::kPitch * 2 : Source::kPositionBytes);

  /// The first site of a strip, within its tile.
  __device__ static Place strip_start(unsigned strip) {
    const unsigned line = strip / W::kTile;
    return {static_cast<int>(line / kStripsHigh), static_cast<int>(line % kStripsHigh * P::kRows),
            static_cast<int>(strip % W::kTile)};
  }

  __device__ static Place phases_of(unsigned phase) {
    return {static_cast<int>(phase / W::kPhases / H::kPhases),
            static_cast<int>(phase / W::kPhases % H::kPhases),
            static_cast<int>(phase % W::kPhases)};
  }

  /// Where the first window of a strip lies in the source's box.
  __device__ static int window_offset(int band, int strip) {
    const Place at = strip_start(strip);
    return band * Source::kBandBytes + at.d * D::kStep * Source::kLayerBytes +
           at.h * H::kStep * Source::kLineBytes + at.w * kSiteBytes + P::kLead / 2 * 4;
  }

  /// Where a chunk lies in its window. The one that evens their number has weights of zero.
  __device__ static int chunk_offset(unsigned chunk) {
    if (chunk >= kChunks) return 0;
    const unsigned in_line = chunk % P::kLineChunks;
    return chunk / P::kLineChunks * Source::kLayerBytes +
           in_line / Source::kBandChunks * (P::kNarrow ? kChunkBytes : Source::kPositionBytes) +
           in_line % Source::kBandChunks * kChunkBytes;
  }

  __device__ static int place_in_fold(unsigned column) {
    return column % P::kGroupTargets / kPositionTargets;
  }

  /// The weight that joins an element of a chunk, in one line of a window, to a column of a band.
  /// Negative if there is none.
  __device__ static int weight_index(int band, unsigned column, unsigned chunk, int element,
                                     int line) {
    const unsigned along = chunk % P::kLineChunks * kChunk + element - P::kLead % 2;
    const unsigned w = along / P::kPitch, source = along % P::kPitch,
                   target = column % (P::kMerged * kPositionTargets);
    const Place phase = phases_of(column / kBandTargets);
    const Place tap{D::template tap<P::kBackward>(chunk / P::kLineChunks, phase.d),
                    H::template tap<P::kBackward>(line, phase.h),
                    W::template tap<P::kBackward>(w, phase.w + place_in_fold(column))};
    if (!has_band(band) || chunk >= kChunks || w >= W::kSpan || column >= kPhases * kBandTargets ||
        source / P::kGroupSources != target / P::kGroupTargets || tap.d >= D::kTaps ||
        tap.h >= H::kTaps || tap.w >= W::kTaps)
      return -1;
    const int output = P::kBackward ? band * kBandSources + source : band * kBandTargets + target,
              input = P::kBackward ? target % P::kGroupTargets : source % P::kGroupSources;
    return (((output * D::kTaps + tap.d) * H::kTaps + tap.h) * W::kTaps + tap.w) *
               (P::kBackward ? kPositionTargets : P::kGroupSources) +
           input;
  }

  /// Calls `visit(row, at)` for each row of a strip whose window has `line` at place `at`.
  __device__ static void each_reader(int line, auto visit) {
#pragma unroll
    for (int row = 0; row < P::kRows; ++row) {
      const int at = line - row * H::kStep;
      if (at >= 0 && at < H::kSpan) visit(row, at);
    }
  }

  /// The last slice may reach past the last band.
  __device__ static bool has_band(int band) {
    return P::kAllBands % P::kBands == 0 || band < P::kAllBands;
  }
  __device__ static int first_band(int slice) { return slice / P::kSplits * P::kBands; }
  __device__ static int first_column(int slice) {
    return slice % P::kSplits * P::kColumnTiles * kChunk;
  }
};

__device__ inline unsigned word_at(const char* address) {
  return *reinterpret_cast<const unsigned*>(address);
}
