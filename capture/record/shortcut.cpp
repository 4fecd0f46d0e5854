#include "mezzo/capture/record/shortcut.h"

#include "mezzo/core/gradient_watch.h"
#include "mezzo/core/nominal_layout.h"

namespace mezzo::capturing {
namespace {

int64_t offset_in_bytes(const Tensor& x) { return x.layout().offset * size_of(x.dtype()); }

}  // namespace

class Shortcut::Builder {
 public:
  Builder(Shortcut& shortcut, const Arguments& arguments, const Start& start)
      : self_(shortcut), arguments_(arguments), start_(start), holders_(arguments.memory.size()) {
    for (size_t port = 0; port < arguments.memory.size(); ++port) {
      const auto& [storage, origin] = arguments.memory[port];
      port_of_[storage.get()] = port;
      Source& source = self_.sources_.emplace_back(storage->bytes(), origin, storage->id());
      if (is_made(port)) continue;
      if (storage->id() < start.first_storage_id) {
        source.lasting = storage;
      } else {
        source.constant = storage;
        require(!self_.replay_->ports()[port].is_written(), "writes to values from the host");
      }
    }
  }

  void add_inputs(const Tensors& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      input_impls_.insert(&inputs[i].impl());
      const auto found = port_of_.find(inputs[i].storage().get());
      self_.inputs_.emplace_back(offset_in_bytes(inputs[i]), std::nullopt);
      if (found == port_of_.end()) continue;
      self_.inputs_.back().second = found->second;
      std::optional<size_t>& first = self_.sources_[found->second].input;
      if (!first) first = i;
    }
  }

  /// Nothing for a tensor that the call did not make.
  std::optional<size_t> output_for(const Tensor& x) {
    const auto port = port_of_.find(x.defined() ? x.storage().get() : nullptr);
    if (port == port_of_.end() || !is_made(port->second)) return std::nullopt;
    const auto [entry, is_new] = output_of_.try_emplace(&x.impl(), self_.outputs_.size());
    if (!is_new) return entry->second;
    ++holders_[port->second];
    require(!x.requires_grad(), "returns a tensor whose backward pass is to come");
    const bool is_nominal = has_nominal_layout(x);
    require(!is_nominal || (x.storage().use_count() == 2 && x.layout().is_dense()),
            "leaves views of a convolution's result behind");
    self_.outputs_.push_back(
        {port->second, x.dtype(), x.layout(),
         is_nominal ? std::optional(nominal_layout(x).strides) : std::nullopt});
    return entry->second;
  }

  void add_gradient(const TensorImpl& owner, const GradientWatch& watch) {
    require(owner.is_parameter || !input_impls_.contains(&owner), "uses an argument's gradient");
    Gradient& gradient = self_.gradients_.emplace_back(watch.owner);
    if (!owner.grad.defined()) return;
    gradient.output = output_for(owner.grad);
    if (gradient.output) return;
    gradient.lasting = owner.grad;
    const auto port = port_of_.find(owner.grad.storage().get());
    require(owner.grad.storage()->id() < start_.first_storage_id &&
                (port == port_of_.end() || !self_.sources_[port->second].input),
            "makes a gradient of an argument, or of values from the host");
  }

  void check_that_nothing_else_is_left() {
    for (size_t port = 0; port < holders_.size(); ++port) {
      require(!is_made(port) || arguments_.memory[port].storage.use_count() == holders_[port] + 1,
              "leaves a tensor behind that is neither a result nor a gradient");
    }
  }

  void require(bool condition, const char* obstacle) {
    if (!condition && self_.obstacle_ == nullptr) self_.obstacle_ = obstacle;
  }

 private:
  bool is_made(size_t port) const { return self_.replay_->ports()[port].is_made(); }

  Shortcut& self_;
  const Arguments& arguments_;
  const Start& start_;
  std::map<const Storage*, size_t> port_of_;
  std::map<const TensorImpl*, size_t> output_of_;
  std::set<const TensorImpl*> input_impls_;
  /// For each port, how many outputs lie in it.
  std::vector<int64_t> holders_;
};

Shortcut::Shortcut(Tracer& tracer, const Start& start, const Tensors& inputs,
                   const StepResult& result)
    : epoch_(start.epoch), structure_(result.structure) {
  const Tracer::Replayed replayed = std::move(tracer.replayed());
  replay_ = replayed.replay;
  numbers_ = replayed.arguments.numbers;
  Builder builder(*this, replayed.arguments, start);
  builder.require(epoch_ == recording_epoch(), "changes a module, a parameter or a hook");
  builder.add_inputs(inputs);
  for (const Tensor& tensor : result.tensors) {
    const std::optional<size_t> output = builder.output_for(tensor);
    builder.require(output.has_value(), "returns a tensor that it did not calculate");
    results_.push_back(output.value_or(0));
  }
  for (std::unique_ptr<HostState>& state : tracer.host_states()) {
    if (const auto* watch = dynamic_cast<GradientWatch*>(state.get())) {
      const std::shared_ptr<TensorImpl> owner = watch->owner.lock();
      if (!owner) continue;
      builder.add_gradient(*owner, *watch);
    }
    host_states_.push_back(std::move(state));
  }
  builder.check_that_nothing_else_is_left();
}

bool Shortcut::confirm(const Shortcut& earlier) {
  if (replay_ != earlier.replay_ || numbers_ != earlier.numbers_ || epoch_ != earlier.epoch_)
    return false;
  for (size_t port = 0; port < sources_.size(); ++port) {
    Source& source = sources_[port];
    const Source& before = earlier.sources_[port];
    if (replay_->ports()[port].is_made() || (source.constant && before.constant)) continue;
    if (source.id == before.id && source.origin == before.origin) {
      lasting_ids_.insert(source.id);
      continue;
    }
    const auto lies_alike = [&](size_t i) {
      return inputs_[i].first - source.origin == earlier.inputs_[i].first - before.origin;
    };
    if (!source.input || source.input != before.input || !lies_alike(*source.input)) return false;
  }
  return true;
}

bool Shortcut::holds(const Tensors& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [offset, port] = inputs_[i];
    const Storage& storage = *inputs[i].storage();
    storage.check_not_stale();
    if (storage.is_reachable() || storage.is_sealed()) return false;
    if (!port) continue;
    const Source& source = sources_[*port];
    const bool is_tied = lasting_ids_.contains(source.id);
    if (is_tied ? storage.id() != source.id || offset_in_bytes(inputs[i]) != offset
                : lasting_ids_.contains(storage.id()))
      return false;
  }
  // A state may find a change of its own, and start an epoch.
  return std::ranges::all_of(host_states_, &HostState::holds) && epoch_ == recording_epoch();
}

std::optional<StepResult> Shortcut::run(const Tensors& inputs, ReplayCache& cache) const {
  Arguments arguments{.numbers = numbers_};
  arguments.memory.reserve(sources_.size());
  const Device device = replay_->device();
  for (size_t port = 0; port < sources_.size(); ++port) {
    const Source& source = sources_[port];
    auto& [storage, origin] = arguments.memory.emplace_back(source.constant, source.origin);
    if (replay_->ports()[port].is_made()) {
      storage = std::make_shared<Storage>(device, source.bytes, Storage::kLater);
      continue;
    }
    if (source.input) {
      storage = inputs[*source.input].storage();
      origin += offset_in_bytes(inputs[*source.input]) - inputs_[*source.input].first;
    } else if (!storage) {
      storage = source.lasting.lock();
    }
    if (!storage || storage->is_reachable()) return std::nullopt;
    run_queues(storage->queues_before(replay_->ports()[port].is_written()));
    storage->allocate();
  }

  for (const auto& state : host_states_) state->before_replay();
  // The old gradients go first, as the new ones want their memory.
  for (const Gradient& gradient : gradients_)
    Tensor(gradient.owner.lock()).set_grad(gradient.lasting);
  for (size_t port = 0; port < sources_.size(); ++port) {
    if (replay_->ports()[port].is_written()) arguments.memory[port].storage->bump_version();
  }
  {
    const BackendScope running;
    cache.run_skipping(*replay_, arguments);
  }

  Tensors made;
  made.reserve(outputs_.size());
  for (const Output& output : outputs_) {
    const Tensor& x =
        made.emplace_back(arguments.memory[output.port].storage, output.dtype, output.layout);
    if (output.nominal_strides) set_nominal_strides(x, *output.nominal_strides);
  }
  for (const Gradient& gradient : gradients_) {
    if (gradient.output) Tensor(gradient.owner.lock()).set_grad(made[*gradient.output]);
  }
  for (const auto& state : host_states_) state->after_replay();
  StepResult result{.structure = structure_};
  for (const size_t output : results_) result.tensors.push_back(made[output]);
  return result;
}

}  // namespace mezzo::capturing
