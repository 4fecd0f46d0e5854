#include "mezzo/parallel/replicas.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/nn/norm.h"
#include "mezzo/profiler/record_function.h"

namespace mezzo::parallel {
namespace {

/// `set_data`, less its effect on captured steps: this is part of every step.
void point_at(const Tensor& tensor, const Tensor& data) {
  TensorImpl& self = tensor.impl();
  if (self.storage != data.storage()) self.half_copy = nullptr;
  self.storage = data.storage();
  self.dtype = data.dtype();
  self.layout = data.layout();
  set_nominal_view(tensor, data, nominal_layout(data));
}

void follow_modes(const nn::Module& module, nn::Module& replica) {
  replica.set_training(module.is_training());
  if (const auto* norm = dynamic_cast<const nn::TrackingNorm*>(&module))
    static_cast<nn::TrackingNorm&>(replica).synchronized = norm->synchronized;
  for (const nn::Member& member : module.members()) {
    if (member.child) follow_modes(*member.child, replica.get_submodule(member.name));
  }
}

void check_alike(const Tensors& own, const Tensors& copied) {
  MEZZO_CHECK(own.size() == copied.size(), "DataParallel: the module has ", own.size(),
              " parameters or buffers where its replica has ", copied.size());
}

/// Adds each defined term to its total, which becomes a new tensor like its model, in one launch.
void add_each(Tensors& totals, const Tensors& terms, const Tensors& models) {
  prim::MapEach each;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].defined()) continue;
    const Tensor earlier = std::exchange(totals[i], terms[i]);
    if (!earlier.defined()) continue;
    totals[i] = empty_like(models[i]);
    each.maps.push_back(
        {formula([](Expr a, Expr b) { return a + b; }, earlier, terms[i]), {totals[i]}});
  }
  dispatch(std::move(each));
}

}  // namespace

Replicas::Replicas(std::vector<std::shared_ptr<nn::Module>> modules, std::vector<Device> devices,
                   Waiter waiter)
    : modules_(std::move(modules)),
      devices_(std::move(devices)),
      threads_(devices_, std::move(waiter)) {
  std::vector<Device> distinct;
  for (size_t replica = 0; replica < size(); ++replica) {
    parameters_.push_back(modules_[replica]->parameters());
    check_alike(parameters_[0], parameters_[replica]);
    if (leader_index(replica) < leaders_.size()) continue;
    leaders_.push_back(replica);
    distinct.push_back(devices_[replica]);
  }
  links_.emplace(distinct, leaders_, threads_);
}

size_t Replicas::leader_index(size_t replica) const {
  const auto is_beside = [&](size_t leader) { return devices_[leader] == devices_[replica]; };
  return std::ranges::find_if(leaders_, is_beside) - leaders_.begin();
}

std::vector<Flat> Replicas::broadcast(const Tensors& tensors) {
  if (leaders_.size() == 1) return {};
  std::vector<Flat> flats = {Flat::of(tensors)};
  for (size_t leader : std::span(leaders_).subspan(1))
    flats.emplace_back(tensors, devices_[leader]);
  links_->broadcast(flats);
  return flats;
}

void Replicas::follow_parameters() {
  const Tensors& own = parameters_[0];
  std::vector<uint64_t> stamps;
  bool is_exposed = false;
  for (const Tensor& x : own) {
    MEZZO_CHECK(x.device() == devices_[0], "DataParallel: the module must be on ", devices_[0],
                ", the first of the devices, but has a parameter on ", x.device());
    stamps.insert(stamps.end(), {x.storage()->id(), x.storage()->version()});
    is_exposed |= x.storage()->is_exposed();
  }
  // Into new memory, as a backward pass that is still to come may need the old values.
  const bool changed = sent_ != stamps || is_exposed || Recorder::current() != nullptr;
  const std::vector<Flat> flats = changed ? broadcast(own) : std::vector<Flat>();
  for (size_t replica = 1; replica < size(); ++replica) {
    const size_t index = leader_index(replica), leader = leaders_[index];
    const Tensors& values = leader == replica && changed ? flats[index].parts : parameters_[leader];
    for (size_t i = 0; i < own.size(); ++i) {
      point_at(parameters_[replica][i], values[i]);
      parameters_[replica][i].requires_grad_(own[i].requires_grad());
    }
  }
  // Only now, as a broadcast that runs out of memory has to be made again.
  sent_ = std::move(stamps);
}

/// Each replica starts from a new copy of the module's buffers, so only replica 0's changes last.
void Replicas::follow_buffers(size_t count) {
  const Tensors own = tensors_of(modules_[0]->named_buffers());
  if (own.empty()) return;
  const std::vector<Flat> flats = broadcast(own);
  for (size_t replica = 1; replica < count; ++replica) {
    const Tensors buffers = tensors_of(modules_[replica]->named_buffers());
    check_alike(own, buffers);
    const size_t index = leader_index(replica);
    const Tensors& values = index == 0 ? own : flats[index].parts;
    Tensors copies;
    for (const Tensor& x : values) copies.push_back(empty_like(x));
    copy_each(copies, values);
    for (size_t i = 0; i < buffers.size(); ++i) point_at(buffers[i], copies[i]);
  }
}

void Replicas::forward(size_t count, const std::function<void(size_t)>& work) {
  {
    const profiler::RecordFunction range("DataParallel.replicate");
    follow_parameters();
    follow_buffers(count);
    for (size_t replica = 1; replica < count; ++replica)
      follow_modes(*modules_[0], *modules_[replica]);
  }
  threads_.run(count, [&](size_t replica) {
    // The leader has had its turn, and so has made the 16-bit copies.
    const Tensors &own = parameters_[replica],
                  &leaders = parameters_[leaders_[leader_index(replica)]];
    for (size_t i = 0; i < own.size(); ++i) own[i].impl().half_copy = leaders[i].impl().half_copy;
    work(replica);
  });
}

Tensors Replicas::reduce(const std::vector<Tensors>& gradients) {
  const Tensors& own = parameters_[0];
  std::vector<Tensors> sums(leaders_.size(), Tensors(own.size()));
  for (size_t replica = 0; replica < gradients.size(); ++replica)
    add_each(sums[leader_index(replica)], gradients[replica], parameters_[replica]);
  if (leaders_.size() == 1) return std::move(sums[0]);

  std::vector<size_t> used;
  Tensors models;
  for (size_t i = 0; i < own.size(); ++i) {
    if (std::ranges::none_of(sums, [&](const Tensors& sum) { return sum[i].defined(); })) continue;
    used.push_back(i);
    models.push_back(own[i]);
  }
  std::vector<Flat> flats;
  for (size_t index = 0; index < leaders_.size(); ++index) {
    const Flat& flat = flats.emplace_back(models, devices_[leaders_[index]]);
    prim::MapEach pack;
    for (size_t i = 0; i < used.size(); ++i)
      pack.maps.push_back(
          {value_of(Operand::optional(sums[index][used[i]], 0.0)), {flat.parts[i]}});
    dispatch(std::move(pack));
  }
  links_->reduce(flats);
  for (size_t i = 0; i < used.size(); ++i) sums[0][used[i]] = flats[0].parts[i];
  return std::move(sums[0]);
}

}  // namespace mezzo::parallel
