#include "mezzo/parallel/reducer.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/stream_order.h"
#include "mezzo/core/views.h"
#include "mezzo/parallel/flat.h"

namespace mezzo::parallel {
namespace {

int64_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

/// A place in a bucket, as the `.grad` of `parameter`.
Tensor gradient_at(const Tensor& place, const Tensor& parameter) {
  const Shape strides = strides_like(place.shape(), nominal_layout(parameter).strides);
  return set_nominal_strides(place.detach(), strides);
}

}  // namespace

std::shared_ptr<Reducer> Reducer::attach(std::shared_ptr<ProcessGroup> group,
                                         const Tensors& parameters, Options options) {
  std::shared_ptr<Reducer> made(new Reducer(std::move(group), parameters, std::move(options)));
  for (const Tensor& parameter : parameters) autograd::set_gradient_sink(parameter, made);
  return made;
}

Reducer::Reducer(std::shared_ptr<ProcessGroup> group, const Tensors& parameters, Options options)
    : group_(std::move(group)), options_(std::move(options)) {
  const Recorder::Scope unrecorded(nullptr);
  Tensors members;
  int64_t bytes = 0;
  for (size_t i = parameters.size(); i-- > 0;) {
    members.push_back(parameters[i]);
    bytes += bytes_of(parameters[i]);
    if (i > 0 && bytes < options_.bucket_bytes &&
        parameters[i - 1].dtype() == parameters[i].dtype())
      continue;
    add_bucket(std::exchange(members, {}), i == 0);
    bytes = 0;
  }
}

void Reducer::add_bucket(const Tensors& parameters, bool is_last) {
  const Tensor& first = parameters[0];
  const size_t end = slots_.size() + parameters.size();
  Tensors models = parameters;
  if (is_last) models.push_back(empty({static_cast<int64_t>(end)}, first.dtype()));
  const Flat flat(models, first.device());
  fill(flat.vectors[0], 0);
  if (is_last) votes_ = flat.parts.back();
  buckets_.push_back({flat.vectors[0], slots_.size(), end});
  for (size_t i = 0; i < parameters.size(); ++i) {
    slot_by_leaf_[&parameters[i].impl()] = slots_.size();
    slots_.push_back({parameters[i], flat.parts[i], gradient_at(flat.parts[i], parameters[i]),
                      buckets_.size() - 1});
  }
}

std::vector<int64_t> Reducer::bucket_bytes() const {
  std::vector<int64_t> bytes;
  bytes.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) bytes.push_back(bytes_of(bucket.vector));
  return bytes;
}

void Reducer::begin(const Tensors& reached) {
  reduces_ = options_.should_reduce();
  next_bucket_ = 0;
  for (Bucket& bucket : buckets_) bucket.awaited = 0;
  for (Slot& slot : slots_) slot.incoming = {};
  for (const Tensor& leaf : reached) ++buckets_[slot_of(leaf).bucket].awaited;
}

void Reducer::add(const Tensor& leaf, Tensor gradient) {
  Slot& slot = slot_of(leaf);
  slot.incoming = std::move(gradient);
  --buckets_[slot.bucket].awaited;
  while (next_bucket_ < buckets_.size() && buckets_[next_bucket_].awaited == 0)
    complete_next_bucket();
}

void Reducer::finish() {
  while (next_bucket_ < buckets_.size()) complete_next_bucket();
  for (size_t i = 0; reduces_ && !options_.overlaps && i < buckets_.size(); ++i) reduce(i);
  if (std::exchange(used_side_stream_, false))
    order_streams(group_->side_stream(), backend(votes_.device()).current_stream());
  if (reduces_ && group_->size() > 1) settle_missing_gradients();
  options_.after_pass(reduces_);
}

void Reducer::complete_next_bucket() {
  const size_t index = next_bucket_++;
  prim::MapEach writes;
  for (size_t i = buckets_[index].first_slot; i < buckets_[index].end_slot; ++i) {
    if (auto contents = new_contents(slots_[i]))
      writes.maps.push_back({std::move(*contents), {slots_[i].place}});
  }
  if (next_bucket_ == buckets_.size() && group_->size() > 1) write_votes(writes);
  dispatch(std::move(writes));
  if (reduces_ && options_.overlaps) send(index);
}

/// A bucket that is to be sent gets this rank's share of the average, so that ranks need only sum.
/// NCCL would multiply first too, but a switch that reduces in the network cannot.
std::optional<Formula> Reducer::new_contents(Slot& slot) {
  const Tensor held = slot.parameter.grad(), incoming = std::exchange(slot.incoming, {});
  const bool is_shared = reduces_ && group_->size() > 1;
  slot.has_gradient = held.defined() || incoming.defined();
  if (!slot.has_gradient) return is_shared ? std::optional(value_of(0.0)) : std::nullopt;
  const bool is_in_place =
      !incoming.defined() && held.is(slot.grad) && held.storage() == slot.place.storage();
  if (is_in_place && !is_shared) return {};
  publish(slot);
  const double share = 1.0 / group_->size();
  if (held.defined() && incoming.defined()) {
    return is_shared
               ? formula([](Expr a, Expr b, Expr c) { return (a + b) * c; }, held, incoming, share)
               : formula([](Expr a, Expr b) { return a + b; }, held, incoming);
  }
  const Tensor& only = held.defined() ? held : incoming;
  return is_shared ? formula([](Expr a, Expr c) { return a * c; }, only, share) : value_of(only);
}

void Reducer::publish(Slot& slot) {
  // Assigning to `.grad.data`, or a view that needs the nominal layout, leads it out of the bucket.
  if (slot.grad.storage() != slot.place.storage())
    slot.grad = gradient_at(slot.place, slot.parameter);
  slot.parameter.set_grad(slot.grad);
}

void Reducer::write_votes(prim::MapEach& writes) const {
  for (int64_t first = 0, end = 0; first < std::ssize(slots_); first = end) {
    const bool vote = slots_[first].has_gradient;
    while (end < std::ssize(slots_) && slots_[end].has_gradient == vote) ++end;
    writes.maps.push_back(
        {value_of(vote ? 1.0 : 0.0), {views::slice(votes_, 0, first, end - first)}});
  }
}

void Reducer::send(size_t bucket) {
  const Device device = votes_.device();
  // A captured pass gets a branch of its schedule instead.
  if (device.is_cpu() || device != group_->device() || group_->size() == 1 ||
      Recorder::current() != nullptr)
    return reduce(bucket);
  order_streams(backend(device).current_stream(), group_->side_stream());
  used_side_stream_ = true;
  const StreamScope aside(group_->side_stream());
  reduce(bucket);
}

void Reducer::reduce(size_t bucket) {
  const Tensor& vector = buckets_[bucket].vector;
  const bool narrows = options_.communication_dtype && vector.dtype() == kFloat32;
  const Tensor sent = narrows ? cast(vector, *options_.communication_dtype) : vector;
  group_->run({.output = sent,
               .purpose = concat("gradient bucket ", bucket + 1, " of ", buckets_.size()),
               .ends_step = bucket + 1 == buckets_.size()});
  if (!sent.is(vector)) copy(vector, sent);
}

/// A parameter that no rank used gets no `.grad`, which takes a look at the votes.
void Reducer::settle_missing_gradients() {
  std::vector<float> votes;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].has_gradient) continue;
    if (votes.empty()) votes = to_vector<float>(votes_);
    if (votes[i] != 0) publish(slots_[i]);
  }
}

}  // namespace mezzo::parallel
