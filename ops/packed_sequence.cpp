#include "mezzo/ops/packed_sequence.h"

#include <numeric>

#include "mezzo/core/copy.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/move_rows.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// The first two dimensions of a padded tensor, taken as one list of rows.
struct Grid {
  int64_t steps, batch;
  bool batch_first;

  int64_t row(int64_t step, int64_t sequence) const {
    return batch_first ? sequence * steps + step : step * batch + sequence;
  }

  Tensor pad(const Tensor& rows, const std::vector<int64_t>& positions, Scalar padding) const {
    Shape shape = rows.shape().with(0, steps);
    shape.insert(batch_first ? 0 : 1, batch);
    return view(place_rows(rows, tensor(positions, rows.device()), steps * batch, padding), shape);
  }
};

std::vector<int64_t> identity(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int64_t place_of(const PackedSequence& sequence, int64_t rank) {
  return sequence.sorted_indices.empty() ? rank : sequence.sorted_indices[rank];
}

/// Where each row of the packed data lies in `grid`.
std::vector<int64_t> positions_in(const Grid& grid, const PackedSequence& sequence) {
  std::vector<int64_t> positions;
  for (int64_t step = 0; step < std::ssize(sequence.batch_sizes); ++step) {
    for (int64_t rank = 0; rank < sequence.batch_sizes[step]; ++rank)
      positions.push_back(grid.row(step, place_of(sequence, rank)));
  }
  return positions;
}

PackedSequence with_data_from(const Tensor& padded, const Grid& grid, PackedSequence sequence) {
  sequence.data =
      take_rows(flatten(padded, 0, 1), tensor(positions_in(grid, sequence), padded.device()));
  return sequence;
}

void check_consistent(const PackedSequence& sequence) {
  const auto& [data, sizes, order] = sequence;
  MEZZO_CHECK(!sizes.empty() && sizes.back() > 0 && data.dim() > 0 && sizes[0] <= data.size(0) &&
                  std::ranges::is_sorted(sizes, std::greater()) &&
                  std::reduce(sizes.begin(), sizes.end()) == data.size(0),
              "PackedSequence: batch_sizes must be positive, never increase, and add up to the "
              "rows of data ",
              data.shape());
  std::vector<int64_t> places = order;
  std::ranges::sort(places);
  MEZZO_CHECK(order.empty() || places == identity(sizes[0]),
              "PackedSequence: sorted_indices must name each of the ", sizes[0], " sequences once");
}

}  // namespace

PackedSequence pack_padded_sequence(const Tensor& input, const Lengths& lengths, bool batch_first,
                                    bool enforce_sorted) {
  constexpr const char* kName = "pack_padded_sequence";
  const int64_t batch = std::ssize(lengths);
  MEZZO_CHECK(input.dim() >= 2 && batch > 0 && input.size(batch_first ? 0 : 1) == batch, kName,
              ": got ", batch, " lengths for input ", input.shape(),
              " with batch_first=", batch_first ? "True" : "False");
  const Grid grid{input.size(batch_first ? 1 : 0), batch, batch_first};
  PackedSequence packed;
  for (const int64_t length : lengths) {
    MEZZO_CHECK(length > 0 && length <= grid.steps, kName, ": each length must be from 1 to ",
                grid.steps, ", but one is ", length);
    packed.batch_sizes.resize(std::max(length, std::ssize(packed.batch_sizes)));
    for (int64_t step = 0; step < length; ++step) ++packed.batch_sizes[step];
  }
  if (enforce_sorted) {
    MEZZO_CHECK(std::ranges::is_sorted(lengths, std::greater()), kName,
                ": lengths must be in decreasing order, unless enforce_sorted=False");
  } else {
    packed.sorted_indices = identity(batch);
    std::ranges::stable_sort(packed.sorted_indices, std::greater(),
                             [&](int64_t sequence) { return lengths[sequence]; });
  }
  return with_data_from(input, grid, std::move(packed));
}

PaddedSequences pad_packed_sequence(const PackedSequence& sequence, bool batch_first,
                                    Scalar padding_value, std::optional<int64_t> total_length) {
  check_consistent(sequence);
  const int64_t longest = std::ssize(sequence.batch_sizes);
  const Grid grid{total_length.value_or(longest), sequence.batch_sizes[0], batch_first};
  MEZZO_CHECK_AS(ValueError, grid.steps >= longest, "pad_packed_sequence: total_length is ",
                 grid.steps, ", but a sequence has ", longest, " steps");
  Lengths lengths(grid.batch);
  for (const int64_t size : sequence.batch_sizes) {
    for (int64_t rank = 0; rank < size; ++rank) ++lengths[place_of(sequence, rank)];
  }
  return {grid.pad(sequence.data, positions_in(grid, sequence), padding_value), lengths};
}

PackedSequence pack_like(const Tensor& padded, const PackedSequence& model) {
  check_consistent(model);
  return with_data_from(padded, {padded.size(0), padded.size(1), false}, model);
}

Tensor pad_sequence(const Tensors& sequences, bool batch_first, Scalar padding_value,
                    bool pad_left) {
  MEZZO_CHECK(!sequences.empty(), "pad_sequence: there are no sequences");
  Grid grid{0, std::ssize(sequences), batch_first};
  for (const Tensor& x : sequences) grid.steps = std::max(grid.steps, x.size(0));
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < grid.batch; ++i) {
    const int64_t length = sequences[i].size(0), start = pad_left ? grid.steps - length : 0;
    for (int64_t step = 0; step < length; ++step) positions.push_back(grid.row(start + step, i));
  }
  return grid.pad(cat(sequences), positions, padding_value);
}

PackedSequence pack_sequence(const Tensors& sequences, bool enforce_sorted) {
  Lengths lengths;
  for (const Tensor& x : sequences) lengths.push_back(x.size(0));
  return pack_padded_sequence(pad_sequence(sequences), lengths, false, enforce_sorted);
}

}  // namespace mezzo
