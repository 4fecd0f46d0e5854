#pragma once

#include "tensor_cores.cuh"

// The GEMMs of recurrent layers. Weights stay in registers, as tiles of 16 rows by a chunk of 32
// columns, and multiply 8 sequences at a time. A sum may take its terms in any order, so rows and
// columns are dealt out in the way that suits memory: lane 4g + t has rows 2g and 2g + 1, and of
// them and of sequence g the columns from 8t to 8t + 7, which are one load.

constexpr int kTileRows = 16, kChunk = 32, kTileSequences = 8;
/// A step is shorter than the way to memory, so values are called into the cache this early.
constexpr int kStepsAhead = 4;

constexpr int parts_of(int size, int part) { return (size + part - 1) / part; }
constexpr int padded(int size) { return parts_of(size, 8) * 8; }

inline int warp_index() { return threadIdx.x / kWarp; }
inline int lane_group() { return threadIdx.x % kWarp / 4; }
inline int lane_in_group() { return threadIdx.x % 4; }

/// Rows, which number steps and sequences, are counted in 32 bits, so this is one instruction.
template <class T>
T* at_row(T* first, unsigned row, unsigned width) {
  return first + static_cast<uint64>(row) * width;
}

struct alignas(8) Pair {
  float values[2];
  float& operator[](int i) { return values[i]; }
  float operator[](int i) const { return values[i]; }
  Pair operator+(Pair other) const { return {values[0] + other[0], values[1] + other[1]}; }
};

template <class T>
unsigned pack(Pair pair) {
  return pack_pair<T>(pair[0], pair[1]);
}

template <class T>
Pair unpack(unsigned pair) {
  return {convert<float>(T{static_cast<unsigned short>(pair)}),
          convert<float>(T{static_cast<unsigned short>(pair >> 16)})};
}

// These touch at most `room` elements. With kAligned, `room` is even.
template <bool kAligned, class T>
unsigned load_pair(const T* from, int room) {
  if constexpr (kAligned) return room > 0 ? *reinterpret_cast<const unsigned*>(from) : 0;
  return (room > 0 ? from[0].bits : 0U) | (room > 1 ? from[1].bits : 0U) << 16;
}

template <bool kAligned, class T>
void store_pair(T* to, int room, unsigned pair) {
  if constexpr (kAligned) {
    if (room > 0) *reinterpret_cast<unsigned*>(to) = pair;
  } else {
    if (room > 0) to[0].bits = pair;
    if (room > 1) to[1].bits = pair >> 16;
  }
}

/// A lane's share of a chunk of one row.
using Columns = Pack<unsigned, 4>;

inline int first_column(int chunk) { return chunk * kChunk + 8 * lane_in_group(); }

/// Zeros beyond `width`, which is a multiple of 8.
template <class T>
Columns load_columns(const T* row, int chunk, int width) {
  const int column = first_column(chunk);
  return column < width ? *reinterpret_cast<const Columns*>(row + column) : Columns{};
}

/// Of rows 2g and 2g + 1, for the sequences 2t and 2t + 1.
struct TileSums {
  float values[4] = {};
  Pair of_sequence(int i) const { return {values[i], values[2 + i]}; }
};

template <class T>
class Tile {
 public:
  Tile() = default;

  /// This lane's first row is `row`, and `room` rows exist from there on.
  static Tile of_rows(const T* row, int room, int chunk, int width) {
    Columns even = load_columns(row, chunk, room > 0 ? width : 0);
    Columns odd = load_columns(row + width, chunk, room > 1 ? width : 0);
    // A GEMM wants them in other registers. Without a step that the compiler cannot see through,
    // it leaves them where they were loaded, and moves them before every GEMM.
    const unsigned zero = gridDim.z - 1;
#pragma unroll
    for (int i = 0; i < 4; ++i) even.values[i] ^= zero, odd.values[i] ^= zero;
    return {even, odd};
  }

  /// From the transpose of a matrix [height, width], in which this lane's first row is `column`.
  static Tile of_columns(const T* matrix, int height, int width, int column, int chunk) {
    const int first = first_column(chunk), room = first < height ? width - column : 0;
    const T* corner = matrix + first * width + column;
    Columns even, odd;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned upper = load_pair<true>(corner + 2 * i * width, room);
      const unsigned lower = load_pair<true>(corner + (2 * i + 1) * width, room);
      even.values[i] = __byte_perm(upper, lower, 0x5410);
      odd.values[i] = __byte_perm(upper, lower, 0x7632);
    }
    return {even, odd};
  }

  /// In two places, `stride` apart.
  void store(Columns* to, int stride) const { to[0] = halves_[0], to[stride] = halves_[1]; }
  static Tile stored(const Columns* from, int stride) {
    Tile tile;
    tile.halves_[0] = from[0], tile.halves_[1] = from[stride];
    return tile;
  }

  void multiply_into(TileSums& sums, const Columns& x) const {
    multiply_add<T>(sums.values, halves_[0].values, {x.values[0], x.values[1]});
    multiply_add<T>(sums.values, halves_[1].values, {x.values[2], x.values[3]});
  }

 private:
  Tile(const Columns& even, const Columns& odd)
      : halves_{{even.values[0], odd.values[0], even.values[1], odd.values[1]},
                {even.values[2], odd.values[2], even.values[3], odd.values[3]}} {}

  Columns halves_[2];
};
