#include "mezzo/parallel/synchronizer.h"

#include "mezzo/core/flag_watch.h"
#include "mezzo/core/shards.h"
#include "mezzo/optim/state_dict.h"
#include "mezzo/parallel/broadcast.h"

namespace mezzo::parallel {
namespace {

constexpr const char* kName = "DistributedDataParallel";

DistributedOptions checked(DistributedOptions options) {
  if (!options.process_group) options.process_group = default_group();
  MEZZO_CHECK(options.process_group, kName, ": call init_process_group first");
  MEZZO_CHECK_AS(ValueError, options.bucket_cap_mb > 0, kName, ": bucket_cap_mb must be positive");
  MEZZO_CHECK_AS(ValueError, is_half(options.communication_dtype.value_or(kBFloat16)), kName,
                 ": communication_dtype must be bfloat16 or float16");
  return options;
}

/// A line for each parameter and buffer, with all that decides its place in a bucket.
std::string inventory_of(const nn::Module& module) {
  std::ostringstream lines;
  for (const auto& named : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& [name, x] : named) {
      lines << name << " as " << x.dtype() << ' ' << x.shape();
      if (!x.is_contiguous()) lines << " with strides " << x.strides();
      lines << (x.impl().is_parameter && !x.requires_grad() ? ", frozen\n" : "\n");
    }
  }
  return lines.str();
}

amp::GradScalerState broadcast_state(ProcessGroup& group, const amp::GradScalerState& own,
                                     int root) {
  const io::Value sent =
      io::List{own.scale, own.growth_tracker, own.skipped_steps, own.skips_at_floor};
  const io::List got = broadcast_value(group, sent, root, "the loss scale").items();
  return {got[0].number(), got[1].as<int64_t>(), got[2].as<int64_t>(), got[3].as<int64_t>()};
}

}  // namespace

Synchronizer::Synchronizer(std::shared_ptr<nn::Module> module, const DistributedOptions& options)
    : module_(std::move(module)),
      options_(checked(options)),
      group_(*options_.process_group),
      buffers_(*module_, options.buffer_rules,
               options.broadcast_buffers ? BufferRule::kBroadcast : BufferRule::kLocal) {
  follow_parameters();
  if (options_.init_sync && group_.size() > 1) {
    check_ranks_agree();
    adopt_module(0);
  }
  invalidate_recordings();
}

void Synchronizer::check_ranks_agree() const {
  const std::string inventory = inventory_of(*module_);
  std::istringstream own(inventory),
      first(broadcast_text(group_, inventory, 0, "the model's shapes"));
  while (own || first) {
    std::string here = "nothing more", there = here;
    std::getline(own, here);
    std::getline(first, there);
    if (here == there) continue;
    const auto shown = [](const std::string& line) { return line.empty() ? "nothing" : line; };
    const std::string cause = "has " + shown(here) + ", where rank 0 has " + shown(there);
    group_.abort(cause);
    fail(kName, ": rank ", group_.rank(), ' ', cause);
  }
}

void Synchronizer::adopt_module(int root) {
  broadcast_each(group_, module_->parameters(), root, "parameters");
  buffers_.adopt(group_, root);
}

void Synchronizer::follow_parameters() {
  Tensors trained = module_->parameters();
  const bool overlaps = !module_->shares_statistics();
  std::vector<uint64_t> stamps = {uint64_t{overlaps}};
  for (const Tensor& x : trained) {
    stamps.insert(stamps.end(), {reinterpret_cast<uintptr_t>(&x.impl()), x.storage()->id(),
                                 uint64_t{x.requires_grad()}});
  }
  if (stamps == stamps_) return;
  for (const Tensor& x : trained)
    MEZZO_CHECK_AS(ValueError, !shard_of(x), kName, ": fully_shard averages gradients by itself");
  adopt_new_parameters(trained);
  std::erase_if(trained, [](const Tensor& x) { return !x.requires_grad(); });
  // A module that is frozen for a while, as a GAN's critic is, keeps its buckets.
  if (trained.empty() && reducer_) return;
  MEZZO_CHECK_AS(ValueError, !trained.empty(), kName, ": the module has no parameter to train");
  std::string description = concat(overlaps);
  for (const Tensor& x : trained) {
    description += concat(&x.impl(), describe(x), x.strides());
    MEZZO_CHECK_AS(ValueError, x.device() == trained[0].device(), kName,
                   ": the parameters must be on one device, but are on ", trained[0].device(),
                   " and ", x.device());
  }
  if (description == bucketed_) {
    stamps_ = std::move(stamps);
    return;
  }
  const Device device = trained[0].device();
  MEZZO_CHECK_AS(ValueError,
                 device.is_cpu() || group_.device().is_cpu() || device == group_.device(), kName,
                 ": the module is on ", device, ", but this rank's GPU is ", group_.device(),
                 "; move it there, or give init_process_group a device_id");

  const auto should_reduce = [this] {
    watch_flag(syncing_, /*reading=*/true);
    return *syncing_;
  };
  const auto after_pass = [this](bool reduced) {
    if (reduced && group_.size() > 1) return buffers_.synchronize(group_);
    buffers_.skip();
  };
  reducer_ = Reducer::attach(options_.process_group, trained,
                             {static_cast<int64_t>(options_.bucket_cap_mb * (1 << 20)),
                              options_.communication_dtype, overlaps, should_reduce, after_pass});
  bucketed_ = description;
  stamps_ = std::move(stamps);
}

void Synchronizer::adopt_new_parameters(const Tensors& parameters) {
  std::set<const TensorImpl*> known;
  for (const Tensor& x : known_) known.insert(&x.impl());
  Tensors added = parameters;
  std::erase_if(added, [&](const Tensor& x) { return known.contains(&x.impl()); });
  if (reducer_ && options_.init_sync) broadcast_each(group_, added, 0, "new parameters");
  known_ = parameters;
}

void Synchronizer::run(const std::function<void()>& forward) {
  follow_parameters();
  if (group_.size() == 1) return forward();
  const Peers::Scope scope(options_.process_group);
  buffers_.watch(forward);
}

bool Synchronizer::set_syncing(bool syncing) {
  watch_flag(syncing_, /*reading=*/true);
  return std::exchange(*syncing_, syncing);
}

std::optional<int> Synchronizer::join(optim::Optimizer* optimizer, amp::GradScaler* scaler) {
  const std::optional<int> longest = group_.join();
  if (!longest) return {};
  adopt_module(*longest);
  if (optimizer != nullptr) {
    optim::load_state_dict(*optimizer, broadcast_value(group_, optim::state_dict(*optimizer),
                                                       *longest, "the optimizer's state"));
  }
  if (scaler != nullptr) scaler->set_state(broadcast_state(group_, scaler->state(), *longest));
  return longest;
}

}  // namespace mezzo::parallel
