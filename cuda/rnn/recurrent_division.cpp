#include "mezzo/cuda/rnn/recurrent_division.h"

#include <map>

#include "mezzo/cuda/jit/sizes.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kTileRows = 16, kChunkK = 32, kTileSequences = 8, kTileRegisters = 8;
constexpr int64_t kMostPairsOfThread = 2, kMostBatchTiles = 8, kLargestSlice = 128;

/// Each quarter of a multiprocessor has 512 registers for each lane of its warps.
int64_t registers_of_thread(int64_t warps) {
  return std::min<int64_t>(255, 512 / ceil_div(warps, 4) / 8 * 8);
}

/// Forwards, a unit has a row of the GEMM for each gate. Backwards, gates add to K.
int64_t rows_of_unit(const WideLayer& layer) {
  return layer.pass == CellPass::kForward ? layer.gates : 1;
}
int64_t k_in_chunks(const WideLayer& layer) {
  return ceil_div(layer.hidden_size * layer.gates / rows_of_unit(layer), kChunkK);
}

struct Estimate {
  Division division;
  /// Of one step.
  int64_t cycles;
};

std::optional<Estimate> estimate(const WideLayer& layer, int64_t slice, int64_t batch_tiles,
                                 int64_t warps) {
  const int64_t sequences = batch_tiles * kTileSequences, threads = warps * kWarp;
  const int64_t slices =
      ceil_div(round_up(layer.hidden_size, prim::CellLayers::kRowMultiple), slice);
  const int64_t pairs = ceil_div(sequences * slice / 2, threads);
  const int64_t row_tiles = ceil_div(rows_of_unit(layer) * slice, kTileRows);
  const int64_t chunks = ceil_div(k_in_chunks(layer), warps), tiles = row_tiles * chunks;

  // Addresses and cells, the sums, and the operands of one or two tiles of sequences.
  const int64_t working = 28 + 32 * pairs + 4 * std::max<int64_t>(row_tiles, 4) +
                          4 * chunks * std::min<int64_t>(batch_tiles, 2);
  const int64_t in_registers =
      std::min(tiles, (registers_of_thread(warps) - working) / kTileRegisters);
  const int64_t weight_bytes = (tiles - in_registers) * threads * kTileRegisters * 4;
  const int64_t sum_bytes = warps * sequences * (row_tiles * kTileRows + 4) * 4;
  if (slices > layer.blocks || pairs > kMostPairsOfThread || in_registers < 1 ||
      weight_bytes + sum_bytes > layer.shared_bytes)
    return {};

  const int64_t batch_parts = ceil_div(layer.batch, sequences);
  const int64_t rounds = ceil_div(batch_parts, layer.blocks / slices),
                groups = ceil_div(batch_parts, rounds);
  const Grid grid{.blocks = slices,
                  .threads = static_cast<int>(threads),
                  .layers = groups,
                  .shared_bytes = weight_bytes + sum_bytes,
                  .cooperative = true};

  // Rough costs on Hopper, in cycles and in bytes a cycle.
  constexpr int64_t kExchange = 1200, kWriter = 6, kSharedSectors = 250, kChunkRead = 30;
  constexpr int64_t kBatchTile = 100, kTileProduct = 16, kCellPair = 200;
  constexpr int64_t kCacheToOne = 40, kCacheToAll = 2500, kSharedMemory = 128;
  const int64_t operand_bytes = sequences * k_in_chunks(layer) * kChunkK * 2;
  const int64_t exchange =
      kExchange + kWriter * slices + (slice % kTileRows == 0 ? 0 : kSharedSectors);
  const int64_t cycles =
      exchange +
      std::max(operand_bytes / kCacheToOne, operand_bytes * slices * groups / kCacheToAll) +
      (batch_tiles * weight_bytes + 2 * sum_bytes) / kSharedMemory +
      batch_tiles * (kBatchTile + kChunkRead * chunks + kTileProduct * tiles * ceil_div(warps, 4)) +
      kCellPair * pairs;
  return Estimate{{slice, batch_tiles, warps, in_registers, grid}, rounds * cycles};
}

std::optional<Division> search(const WideLayer& layer) {
  const int64_t slice_multiple = kTileRows / (layer.pass == CellPass::kForward ? 4 : 1);
  const int64_t chunks = k_in_chunks(layer);
  std::optional<Estimate> best;
  for (int64_t slice = slice_multiple; slice <= kLargestSlice; slice += slice_multiple) {
    for (int64_t batch_tiles = 1; batch_tiles <= kMostBatchTiles; batch_tiles *= 2) {
      for (const int64_t most_warps : {4, 8, 12, 16}) {
        const auto found =
            estimate(layer, slice, batch_tiles, ceil_div(chunks, ceil_div(chunks, most_warps)));
        if (found && (!best || found->cycles < best->cycles)) best = found;
      }
    }
  }
  return best ? std::optional(best->division) : std::nullopt;
}

}  // namespace

std::optional<Division> divide_layer(const WideLayer& layer) {
  thread_local std::map<WideLayer, std::optional<Division>> known;
  const auto [entry, is_new] = known.try_emplace(layer);
  if (is_new) entry->second = search(layer);
  return entry->second;
}

}  // namespace mezzo::cuda
