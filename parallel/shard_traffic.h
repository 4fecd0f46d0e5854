#pragma once

#include "mezzo/core/shards.h"
#include "mezzo/core/stream.h"
#include "mezzo/parallel/process_group.h"

/// Moves tensors between being whole and being divided by rows. Each rank has as many rows as the
/// first, until they run out. A scalar counts as one row.
namespace mezzo::parallel {

/// A view of the rows that this rank holds.
Tensor own_rows(const Tensor& whole, const Shard& shard);

/// The parts of some tensors on their way to all ranks, in one collective for each dtype. Outside a
/// captured step, a GPU runs those beside its other work.
class Gathering {
 public:
  using MakeStorage = std::function<std::shared_ptr<Storage>(size_t index, int64_t bytes)>;

  /// The parts are on one device, and travel in `dtypes`.
  Gathering(ProcessGroup& group, const Tensors& parts, const std::vector<Shape>& whole_shapes,
            const std::vector<DType>& dtypes, const std::string& purpose);

  /// The whole tensors, contiguous, and each in a storage of its own.
  Tensors finish(const MakeStorage& make_storage = nullptr) &&;

 private:
  std::vector<Shape> shapes_;
  /// For each tensor, [ranks, elements of a rank].
  Tensors arrivals_;
  std::unique_ptr<Event> arrived_;
};

/// This rank's rows of the ranks' average gradients, each like its entry of `shards`. An undefined
/// gradient counts as zero, unless no rank has one: then neither has the result.
Tensors scatter_average(ProcessGroup& group, const Tensors& gradients, const Tensors& shards,
                        std::optional<DType> dtype, const std::string& purpose);

}  // namespace mezzo::parallel
