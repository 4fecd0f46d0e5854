#pragma once

#include "hopper.cuh"
#include "streamed_operands.cuh"

// The source of a pointwise convolution, worked out by one warp group where TMA would fetch it. A
// block is 64 rows of 64 channels, of which a thread takes the same 8 channels in four rows.

/// Where a block starts in [groups, positions, channels].
struct SourceBlock {
  int group, row, channel;
};

/// A chunk of the source. Its streamed operands are laid out like it, and so share its offset.
struct SourceChunk {
  int offset(const auto& /*slot*/) const { return element; }

  int element;
  bool is_inside;
};

struct NoPrologue {
  using Arguments = int64;
  using Shared = int64;
};

/// The operands of the next kBlocksAhead blocks are on their way. With kWholeSteps, every block has
/// all its channels.
template <class Loads, int kBlocksAhead, bool kWholeSteps>
class ImplicitPrologue {
  using Formula = typename Loads::Of;
  using Streams = StreamedOperands<Loads, 16 * kWarpGroup, /*kReadsOn=*/true>;
  static constexpr int kLanes = 8, kChunksOfRow = kPanelColumns / kLanes;
  static constexpr int kRowsAtOnce = kWarpGroup / kChunksOfRow, kChunks = 64 / kRowsAtOnce;
  /// The results before the source are only stored.
  static constexpr int kOthers = Formula::kResults - 1;

 public:
  static constexpr int kAhead = kBlocksAhead;
  using Arguments = LoopArguments<3, Formula::kSlots>;
  struct Shared {
    uint4 pieces[kAhead][kChunks][Loads::kPieces][kWarpGroup];
  };

  ImplicitPrologue(const Arguments& loop, Shared& shared)
      : loop_(loop), shared_(shared), rows_(loop.sizes[1].size), channels_(loop.length) {}

  /// Starts to copy a block's operands to `slot` of the ring. There may be no such block.
  void fetch(int slot, SourceBlock block, bool exists) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const SourceChunk chunk = chunk_of(block, i);
      Streams::fetch(pieces(slot, i), loop_.slots, chunk, exists && chunk.is_inside);
    }
    end_copy_group();
  }

  /// Those that are the same in all rows.
  void load_fixed(SourceBlock block) {
    Formula::template load<Loads::kFixed>(
        fixed_, loop_.slots,
        {{block.group, 0, min(own_channel(block), channels_ - kLanes)}, kLanes});
  }

  /// Fills `panel` with the block whose operands were fetched first. Absent channels are zeros.
  template <class T>
  void make(int slot, SourceBlock block, unsigned char* panel, bool stores) const {
    wait_for_copy_groups<kAhead - 1>();
    Pack<unsigned, kLanes / 2> made[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      typename Formula::Inputs inputs = fixed_;
      Streams::read(inputs, pieces(slot, i));
      typename Formula::Results results;
      Formula::compute(results, inputs);
#pragma unroll
      for (int pair = 0; pair < kLanes / 2; ++pair)
        made[i].values[pair] =
            pack_pair<T>(results[kOthers][2 * pair], results[kOthers][2 * pair + 1]);
      if (kOthers > 0 && stores && chunk_of(block, i).is_inside) {
        Formula::store(results, loop_.slots,
                       {{block.group, block.row + own_row(i), own_channel(block)}, kLanes},
                       (1ULL << kOthers) - 1);
      }
    }
    T* const output = reinterpret_cast<T*>(loop_.slots[Formula::kSlots - 1].word);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      using Chunk = Pack<unsigned, kLanes / 2>;
      const auto [element, is_inside] = chunk_of(block, i);
      // Rows past the end only give results that nothing stores.
      *reinterpret_cast<Chunk*>(panel + panel_offset(own_row(0), member() % kChunksOfRow) +
                                i * kRowsAtOnce * kPanelRowBytes) =
          kWholeSteps || is_inside ? made[i] : Chunk{};
      if (stores && is_inside) *reinterpret_cast<Chunk*>(output + element) = made[i];
    }
  }

 private:
  static int member() { return threadIdx.x % kWarpGroup; }
  static int own_row(int chunk) { return chunk * kRowsAtOnce + member() / kChunksOfRow; }
  static int own_channel(SourceBlock block) {
    return block.channel + member() % kChunksOfRow * kLanes;
  }

  SourceChunk chunk_of(SourceBlock block, int i) const {
    const int row = block.row + own_row(0), channel = own_channel(block);
    const int rows_left = kWholeSteps || channel < channels_ ? rows_ - row : 0;
    return {(block.group * rows_ + row) * channels_ + channel + i * kRowsAtOnce * channels_,
            i * kRowsAtOnce < rows_left};
  }
  unsigned char* pieces(int slot, int chunk) const {
    return reinterpret_cast<unsigned char*>(&shared_.pieces[slot][chunk][0][member()]);
  }

  const Arguments& loop_;
  Shared& shared_;
  int rows_, channels_;
  typename Formula::Inputs fixed_;
};
