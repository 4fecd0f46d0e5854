#include "mezzo/parallel/shard_traffic.h"

#include <map>

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/stream_order.h"
#include "mezzo/core/views.h"

namespace mezzo::parallel {
namespace {

/// Each part starts at a multiple of this many elements, so that it is copied in wide accesses.
constexpr int64_t kPartAlignment = 8;

int64_t rows_in(const Shape& whole) { return whole.empty() ? 1 : whole[0]; }

/// The elements of the first rank, for which every rank has room.
int64_t span_of(const Shape& whole, int ranks) {
  const int64_t rows = rows_in(whole);
  return rows > 0 ? ceil_div(rows, ranks) * (whole.numel() / rows) : 0;
}

Tensor flat_slice(const Tensor& x, int64_t start, int64_t end) {
  return views::slice(x, x.dim() - 1, start, end - start);
}

void add_unless_empty(prim::MapEach& each, const Tensor& target, Formula values) {
  if (target.numel() > 0) each.maps.push_back({std::move(values), {target}});
}

void run_unless_empty(prim::MapEach each) {
  if (!each.maps.empty()) dispatch(std::move(each));
}

/// Spreads this rank's share of a gradient over `place`, which is [ranks, span].
void spread(prim::MapEach& each, const Tensor& place, const Tensor& gradient) {
  if (place.numel() == 0) return;
  if (!gradient.defined()) return add_unless_empty(each, place, value_of(0.0));
  const int64_t ranks = place.size(0), span = place.size(1), count = gradient.numel();
  const int64_t full = count / span, rest = count % span;
  const Tensor flat = views::reshape(gradient, {count});
  const auto share = [&](const Tensor& x) {
    return formula([](Expr g, Expr factor) { return g * factor; }, x,
                   1.0 / static_cast<double>(ranks));
  };
  add_unless_empty(each, views::slice(place, 0, 0, full),
                   share(views::reshape(flat_slice(flat, 0, full * span), {full, span})));
  for (int64_t rank = full; rank < ranks; ++rank) {
    const Tensor row = views::select(place, 0, rank);
    const int64_t used = rank == full ? rest : 0;
    add_unless_empty(each, flat_slice(row, 0, used), share(flat_slice(flat, count - used, count)));
    add_unless_empty(each, flat_slice(row, used, span), value_of(0.0));
  }
}

}  // namespace

Tensor own_rows(const Tensor& whole, const Shard& shard) {
  const int64_t rows = rows_in(whole.shape()), each = ceil_div(rows, shard.ranks);
  const int64_t first = std::min(shard.rank * each, rows);
  return views::slice(whole.dim() > 0 ? whole : views::unsqueeze(whole, 0), 0, first,
                      std::min(each, rows - first));
}

Gathering::Gathering(ProcessGroup& group, const Tensors& parts,
                     const std::vector<Shape>& whole_shapes, const std::vector<DType>& dtypes,
                     const std::string& purpose)
    : shapes_(whole_shapes) {
  const Device device = parts[0].device();
  std::map<DType, int64_t> lengths;
  std::vector<int64_t> starts;
  for (size_t i = 0; i < parts.size(); ++i) {
    starts.push_back(lengths[dtypes[i]]);
    lengths[dtypes[i]] += round_up(span_of(shapes_[i], group.size()), kPartAlignment);
  }
  std::map<DType, std::pair<Tensor, Tensor>> buffers;
  for (const auto& [dtype, length] : lengths)
    buffers[dtype] = {empty({length}, dtype, device), empty({group.size(), length}, dtype, device)};

  prim::MapEach packing;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [sent, received] = buffers[dtypes[i]];
    const int64_t used = starts[i] + parts[i].numel(),
                  end = starts[i] + span_of(shapes_[i], group.size());
    add_unless_empty(packing, views::reshape(flat_slice(sent, starts[i], used), parts[i].shape()),
                     value_of(parts[i]));
    add_unless_empty(packing, flat_slice(sent, used, end), value_of(Scalar(0)));
    arrivals_.push_back(flat_slice(received, starts[i], end));
  }
  run_unless_empty(std::move(packing));

  std::optional<StreamScope> aside;
  if (device.is_cuda() && device == group.device() && Recorder::current() == nullptr) {
    order_streams(backend(device).current_stream(), group.side_stream());
    aside.emplace(group.side_stream());
  }
  for (const auto& [dtype, buffer] : buffers)
    group.all_gather(buffer.second, buffer.first, purpose);
  if (!aside) return;
  arrived_ = backend(device).new_event();
  arrived_->record(group.side_stream());
}

Tensors Gathering::finish(const MakeStorage& make_storage) && {
  // The host waits, and not only the stream. If it ran further ahead, it would take memory for the
  // weights of ever more layers.
  if (arrived_) arrived_->synchronize();
  Tensors wholes;
  prim::MapEach unpacking;
  for (const Tensor& arrival : std::exchange(arrivals_, {})) {
    const size_t index = wholes.size();
    const int64_t bytes = arrival.numel() * size_of(arrival.dtype());
    const Tensor room(make_storage ? make_storage(index, bytes)
                                   : std::make_shared<Storage>(arrival.device(), bytes),
                      arrival.dtype(), {arrival.shape(), contiguous_strides(arrival.shape())});
    add_unless_empty(unpacking, room, value_of(arrival));
    wholes.push_back(room.alias({shapes_[index], contiguous_strides(shapes_[index])}));
  }
  run_unless_empty(std::move(unpacking));
  return wholes;
}

Tensors scatter_average(ProcessGroup& group, const Tensors& gradients, const Tensors& shards,
                        std::optional<DType> dtype, const std::string& purpose) {
  DType widest = kFloat32;
  std::vector<int64_t> starts, spans;
  int64_t first_vote = 0;
  for (const Tensor& shard : shards) {
    widest = promote_types(widest, shard.dtype());
    starts.push_back(first_vote);
    spans.push_back(span_of(shard_of(shard)->whole_shape, group.size()));
    first_vote += round_up(spans.back(), kPartAlignment);
  }
  // After the gradients comes a number for each, which is not 0 if any rank has it.
  const int64_t length = first_vote + round_up(std::ssize(shards), kPartAlignment);
  const Tensor sent = empty({group.size(), length}, dtype.value_or(widest), shards[0].device());
  prim::MapEach packing;
  for (int64_t i = 0; i < std::ssize(shards); ++i)
    spread(packing, flat_slice(sent, starts[i], starts[i] + spans[i]), gradients[i]);
  for (int64_t first = 0, end = 0; first < std::ssize(shards); first = end) {
    const bool vote = gradients[first].defined();
    while (end < std::ssize(shards) && gradients[end].defined() == vote) ++end;
    add_unless_empty(packing, flat_slice(sent, first_vote + first, first_vote + end),
                     value_of(vote ? 1.0 : 0.0));
  }
  dispatch(std::move(packing));
  const Tensor received = empty({length}, sent.dtype(), sent.device());
  group.run({.kind = prim::Collective::Kind::kReduceScatter,
             .output = received,
             .input = sent,
             .purpose = purpose});

  std::vector<float> votes;
  if (!std::ranges::all_of(gradients, &Tensor::defined))
    votes = to_vector<float>(flat_slice(received, first_vote, length));
  Tensors results(shards.size());
  prim::MapEach unpacking;
  for (size_t i = 0; i < shards.size(); ++i) {
    if (!gradients[i].defined() && votes[i] == 0) continue;
    results[i] = empty(shards[i].shape(), shards[i].dtype(), sent.device());
    const Tensor own = flat_slice(received, starts[i], starts[i] + shards[i].numel());
    add_unless_empty(unpacking, results[i], value_of(views::reshape(own, shards[i].shape())));
  }
  run_unless_empty(std::move(unpacking));
  return results;
}

}  // namespace mezzo::parallel
