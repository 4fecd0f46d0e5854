#pragma once

#include "float8_scale.h"
#include "loop.cuh"
#include "math.cuh"

// Casts to 8 bits, in the kernel that makes the values. The right scale is known only when all the
// values are, so each kernel is launched twice. The first launch casts with a guess, the scale of
// last time, and notes the maxima. The second works out the scale from those, and does the work
// again only if the guess was another. So no result depends on a guess.

constexpr int kGuesses = 4096;
/// Exponents. Launches that share one only slow each other down.
__device__ int guesses[kGuesses];

struct Corner {
  int row, column;
};

/// The corners of a block's share of a matrix's panels, without a division for each.
template <int kRows, int kColumns>
struct PanelWalk {
  explicit PanelWalk(int columns) : width((columns + kColumns - 1) / kColumns * kColumns) {}

  Corner corner_of(int panel) const {
    return {panel * kColumns / width * kRows, panel * kColumns % width};
  }
  Corner advance() {
    corner = {corner.row + stride.row, corner.column + stride.column};
    if (corner.column >= width) corner = {corner.row + kRows, corner.column - width};
    return corner;
  }

  int width;
  Corner stride = corner_of(gridDim.x), corner = corner_of(blockIdx.x);
};

/// What a first launch has seen in one warp or block.
struct alignas(8) CastNote {
  static constexpr int kMixed = 1 << 30;
  unsigned amax_bits;
  int exponent;
};

/// The results of `Formula` are stored, then kCasts are cast, and the last kSums summed over the
/// rows. A team of threads takes a panel at a time, and each thread 4 rows of 8 columns.
/// The operands that have a bit in kStreamed are loaded a panel ahead.
template <class Formula, uint64 kStreamed, bool kIsE5M2, int kCasts, int kSums>
class PanelCaster {
 public:
  static constexpr int kThreads = 256, kRows = 128, kColumns = 64, kLanes = 8, kChunks = 4;
  static constexpr int kAcross = kColumns / kLanes, kWarps = kThreads / kWarp;
  /// An array cannot be empty.
  static constexpr int kRoomForSums = kSums > 0 ? kSums : 1;
  using Inputs = typename Formula::Inputs;
  using Fetched = unsigned[kChunks][sizeof(Inputs) / sizeof(unsigned)];

  struct Arguments {
    int64 is_second, first_guess, rows, padded_rows;
    /// [casts, blocks].
    CastNote* notes;
    /// [sums, panels down, columns].
    float* partials;
    struct {
      unsigned char *values, *transposed;
      float* scale;
    } targets[kCasts];
    float* sums[kRoomForSums];
    LoopArguments<2, Formula::kSlots> loop;
  };
  /// Panels alternate between two buffers, which saves each a second barrier.
  struct alignas(16) Shared {
    unsigned turned[2][kCasts][kColumns][kRows / kChunks];
    float sums[2][kRoomForSums][kWarps][kColumns];
    CastNote notes[kCasts][kWarps];
  };

  PanelCaster(const Arguments& arguments, Shared& shared)
      : arguments_(arguments),
        shared_(shared),
        rows_(arguments.rows),
        columns_(arguments.loop.length) {}

  /// For all the threads of a block. False if it has nothing to do.
  bool start() {
    if (!arguments_.is_second) {
#pragma unroll
      for (int c = 0; c < kCasts; ++c) exponents_[c] = __shfl_sync(~0U, __ldcg(guess(c)), 0);
      return true;
    }
    bool guessed_wrong = false;
#pragma unroll
    for (int c = 0; c < kCasts; ++c) {
      const CastNote* notes = arguments_.notes + c * gridDim.x;
      const int guessed = notes[blockIdx.x].exponent;
      unsigned bits = 0;
#pragma unroll 4
      for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x)
        bits = max(bits, notes[i].amax_bits);
      bits = across_block(bits, [](unsigned a, unsigned b) { return max(a, b); });
      exponents_[c] = mezzo::float8_exponent(bits, kIsE5M2);
      guessed_wrong |= guessed != exponents_[c];
      if (blockIdx.x == 0 && threadIdx.x == 0) {
        *guess(c) = exponents_[c];
        *arguments_.targets[c].scale =
            bits < mezzo::kInfinityBits ? power_of_two(exponents_[c]) : __int_as_float(~0U >> 1);
      }
    }
    if constexpr (kSums > 0) finish_sums();
    return guessed_wrong;
  }

  /// The operands that have a bit in kGiven come from elsewhere.
  template <uint64 kGiven = 0>
  void fetch(Fetched& fetched, Corner panel) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      Inputs inputs{};
      Formula::template load<kStreamed & ~kGiven>(inputs, arguments_.loop.slots,
                                                  place_of(panel, i));
      memcpy(&fetched[i], &inputs, sizeof(inputs));
    }
  }

  /// Leaves the next panel in `fetched`. `give(inputs, chunk)` sets the operands of kGiven.
  template <uint64 kGiven = 0>
  void cast(Fetched& fetched, Corner panel, Corner next, auto give) {
    constexpr int kFirstSum = Formula::kResults - kSums, kFirstCast = kFirstSum - kCasts;
    const int first_row = panel.row + own_row(), column = panel.column + own_column();
    const int chunks = column < columns_ ? rows_ - first_row : 0;
    Pack<unsigned, 2> words[kCasts][kChunks];
    float sums[kRoomForSums][kLanes] = {};
    // The compiler would take 16-bit elements apart as soon as it had asked for them, and so wait
    // for the load. It cannot see through this.
    Inputs inputs[kChunks];
#pragma unroll
    for (auto& chunk : fetched) {
#pragma unroll
      for (unsigned& word : chunk) asm("" : "+r"(word));
    }
    memcpy(inputs, fetched, sizeof(inputs));
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      give(inputs[i], i);
      Formula::template load<~(kStreamed | kGiven)>(inputs[i], arguments_.loop.slots,
                                                    place_of(panel, i));
      typename Formula::Results results;
      Formula::compute(results, inputs[i]);
      if (i < chunks)
        Formula::store(results, arguments_.loop.slots, {{first_row + i, column}, kLanes});
#pragma unroll
      for (int c = 0; c < kCasts; ++c)
        words[c][i] = narrowed(results[kFirstCast + c], c, i < chunks);
#pragma unroll
      for (int s = 0; s < kSums * kLanes; ++s) {
        // By hand, since a branch would keep the chunks' instructions from being interleaved.
        asm("{.reg .pred p; setp.lt.s32 p, %2, %3; @p add.f32 %0, %0, %1;}"
            : "+f"(sums[s / kLanes][s % kLanes])
            : "f"(results[kFirstSum + s / kLanes][s % kLanes]), "r"(i), "r"(chunks));
      }
    }
    fetch<kGiven>(fetched, next);
#pragma unroll
    for (int c = 0; c < kCasts; ++c) {
      unsigned char* values = arguments_.targets[c].values;
      const int stored = values != nullptr ? chunks : 0;
      values += int64{first_row} * columns_ + column;
#pragma unroll
      for (int i = 0; i < kChunks; ++i, values += columns_) {
        if (i < stored) *reinterpret_cast<Pack<unsigned, 2>*>(values) = words[c][i];
      }
    }
#pragma unroll
    for (int c = 0; c < kCasts; ++c) turn(words[c], c);
#pragma unroll
    for (int s = 0; s < kSums; ++s) add_up_in_warp(sums[s], s);
    sync_team();
    store_transposes(panel);
    if constexpr (kSums > 0) store_partials(panel);
    buffer_ ^= 1;
  }

  /// After the team's last panel.
  void finish() {
    if (arguments_.is_second) return;
#pragma unroll
    for (int c = 0; c < kCasts; ++c) {
      const unsigned bits = __reduce_max_sync(~0U, __float_as_uint(amax_[c]));
      if (member() % kWarp == 0) shared_.notes[c][member() / kWarp] = {bits, exponents_[c]};
    }
    sync_team();
    if (member() >= kCasts) return;
    CastNote all = shared_.notes[member()][0];
    for (const CastNote& note : shared_.notes[member()]) {
      all = {max(all.amax_bits, note.amax_bits),
             note.exponent == all.exponent ? all.exponent : CastNote::kMixed};
    }
    arguments_.notes[member() * gridDim.x + blockIdx.x] = all;
  }

  /// Of a thread's first chunk, within a panel.
  static int own_row() { return member() / kAcross * kChunks; }
  static int own_column() { return member() % kAcross * kLanes; }

 private:
  static int member() { return threadIdx.x % kThreads; }
  static void sync_team() { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); }
  static float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
  int* guess(int c) const { return guesses + (arguments_.first_guess + c) % kGuesses; }
  int panels_down() const { return (rows_ + kRows - 1) / kRows; }

  /// Outside the matrix, the nearest chunk inside.
  typename Formula::Place place_of(Corner panel, int chunk) const {
    return {{min(panel.row + own_row() + chunk, rows_ - 1),
             min(panel.column + own_column(), columns_ - kLanes)},
            kLanes};
  }

  /// Zeros, unless the values are inside the matrix.
  Pack<unsigned, 2> narrowed(const float (&values)[kLanes], int c, bool is_inside) {
    const float factor = power_of_two(-exponents_[c]);
    unsigned short pairs[kLanes / 2];
    float amax = amax_[c];
#pragma unroll
    for (int i = 0; i < kLanes; ++i)
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(amax) : "f"(fabsf(values[i])));
    amax_[c] = is_inside ? amax : amax_[c];
#pragma unroll
    for (int i = 0; i < kLanes / 2; ++i) {
      const float low = values[2 * i] * factor, high = values[2 * i + 1] * factor;
      if constexpr (kIsE5M2) {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
      } else {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
      }
    }
    Pack<unsigned, 2> words;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      asm("mov.b32 %0, {%1, %2};"
          : "=r"(words.values[i])
          : "h"(pairs[2 * i]), "h"(pairs[2 * i + 1]));
    return {{is_inside ? words.values[0] : 0, is_inside ? words.values[1] : 0}};
  }

  /// Makes a word of each column's 4 bytes. Groups of 4 words change places from chunk to chunk,
  /// which avoids bank conflicts.
  void turn(const Pack<unsigned, 2> (&words)[kChunks], int c) {
    if (arguments_.targets[c].transposed == nullptr) return;
    const int place = member() / kAcross ^ member() % kAcross * 4;
#pragma unroll
    for (int i = 0; i < kLanes; i += 2) {
      const unsigned pair = i % 4 == 0 ? 0x5140 : 0x7362;
      const unsigned upper = __byte_perm(words[0].values[i / 4], words[1].values[i / 4], pair),
                     lower = __byte_perm(words[2].values[i / 4], words[3].values[i / 4], pair);
      shared_.turned[buffer_][c][own_column() + i][place] = __byte_perm(upper, lower, 0x5410);
      shared_.turned[buffer_][c][own_column() + i + 1][place] = __byte_perm(upper, lower, 0x7632);
    }
  }

  void store_transposes(Corner panel) const {
    using Run = Pack<unsigned, 4>;
    constexpr int kRuns = kRows / sizeof(Run);
    const int run = member() % kRuns, row = panel.row + run * sizeof(Run);
#pragma unroll
    for (int c = 0; c < kCasts; ++c) {
      unsigned char* transposed = arguments_.targets[c].transposed;
      if (transposed == nullptr || row >= arguments_.padded_rows) continue;
#pragma unroll
      for (int first = 0; first < kColumns; first += kThreads / kRuns) {
        const int column = first + member() / kRuns;
        if (panel.column + column >= columns_) continue;
        *reinterpret_cast<Run*>(transposed + (panel.column + column) * arguments_.padded_rows +
                                row) =
            reinterpret_cast<const Run*>(shared_.turned[buffer_][c][column])[run ^ column / kLanes];
      }
    }
  }

  /// Four lanes have the same columns. In each exchange, a lane gives half of its sums away.
  void add_up_in_warp(float (&sums)[kLanes], int s) {
    int first = own_column();
#pragma unroll
    for (int kept = kLanes / 2, distance = kWarp / 2; distance >= kAcross;
         kept /= 2, distance /= 2) {
      const bool keeps_later = (member() & distance) != 0;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        const float own = keeps_later ? sums[kept + i] : sums[i],
                    given = keeps_later ? sums[i] : sums[kept + i];
        sums[i] = own + __shfl_xor_sync(~0U, given, distance);
      }
      first += keeps_later ? kept : 0;
    }
    *reinterpret_cast<Pack<float, 2>*>(&shared_.sums[buffer_][s][member() / kWarp][first]) = {
        {sums[0], sums[1]}};
  }

  void store_partials(Corner panel) const {
    const int s = member() / kColumns, column = member() % kColumns;
    if (arguments_.is_second || s >= kSums || panel.column + column >= columns_) return;
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : shared_.sums[buffer_][s]) sum += of_warp[column];
    const int64 row = s * panels_down() + panel.row / kRows;
    arguments_.partials[row * columns_ + panel.column + column] = sum;
  }

  /// A block takes a warp's width of columns at a time, and its warps share the panels' partials.
  void finish_sums() {
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int strips = (columns_ + kWarp - 1) / kWarp;
    for (int strip = blockIdx.x; strip < kSums * strips; strip += gridDim.x) {
      const int s = strip / strips, column = strip % strips * kWarp + lane;
      const float* partials = arguments_.partials + int64{s} * panels_down() * columns_ + column;
      float sum = 0;
      if (warp < kWarps && column < columns_) {
#pragma unroll 8
        for (int row = warp; row < panels_down(); row += kWarps)
          sum += partials[int64{row} * columns_];
        shared_.sums[0][0][warp][lane] = sum;
      }
      __syncthreads();
      if (warp == 0 && column < columns_) {
#pragma unroll
        for (int other = 1; other < kWarps; ++other) sum += shared_.sums[0][0][other][lane];
        arguments_.sums[s][column] = sum;
      }
      __syncthreads();
    }
  }

  static_assert(Formula::kLanes == kLanes && kSums * kColumns <= kThreads);

  const Arguments& arguments_;
  Shared& shared_;
  int rows_, columns_, buffer_ = 0;
  int exponents_[kCasts];
  float amax_[kCasts] = {};
};

template <class Caster, int kMatrices>
struct QuantizeArguments {
  typename Caster::Arguments each[kMatrices];
};

/// Each layer of the grid takes one matrix.
template <class Caster, int kMatrices, int kBlocksTogether>
__global__ void __launch_bounds__(Caster::kThreads, kBlocksTogether)
    quantize(const __grid_constant__ QuantizeArguments<Caster, kMatrices> all) {
  wait_for_earlier_kernels();
  const auto& arguments = all.each[kMatrices > 1 ? blockIdx.y : 0];
  if (!arguments.is_second) start_next_kernel();
  __shared__ typename Caster::Shared shared;
  Caster caster(arguments, shared);
  if (arguments.is_second && !caster.start()) return;
  PanelWalk<Caster::kRows, Caster::kColumns> walk(arguments.loop.length);
  typename Caster::Fetched fetched;
  caster.fetch(fetched, walk.corner);
  // A first launch has its loads under way while it waits for its guesses.
  if (!arguments.is_second) caster.start();
  while (walk.corner.row < arguments.rows) {
    const Corner panel = walk.corner;
    caster.cast(fetched, panel, walk.advance(), [](auto&, int) {});
  }
  caster.finish();
}
