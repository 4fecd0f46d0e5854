#include "mezzo/parallel/buffer_sync.h"

#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/parallel/broadcast.h"
#include "mezzo/parallel/flat.h"

namespace mezzo::parallel {

BufferSync::BufferSync(const nn::Module& module, std::map<std::string, BufferRule> rules,
                       BufferRule fallback)
    : module_(module), rules_(std::move(rules)), fallback_(fallback) {
  const nn::Named<Tensor> buffers = module.named_buffers(true, /*remove_duplicate=*/false);
  const std::map<std::string, Tensor> known(buffers.begin(), buffers.end());
  for (const auto& [name, rule] : rules_) {
    MEZZO_CHECK_AS(ValueError, known.contains(name),
                   "DistributedDataParallel: there is a rule for '", name, "', but no such buffer");
  }
}

std::vector<BufferSync::Entry> BufferSync::shared_buffers() const {
  std::vector<Entry> entries;
  for (auto& [name, buffer] : module_.named_buffers()) {
    const auto found = rules_.find(name);
    const BufferRule rule = found != rules_.end() ? found->second : fallback_;
    if (rule != BufferRule::kLocal && !buffer.layout().repeats_elements())
      entries.push_back({std::move(name), buffer, rule});
  }
  return entries;
}

const Tensor& BufferSync::changes_to(const Entry& entry) {
  Tensor& changes = changes_[entry.name];
  if (!changes.defined()) {
    const Recorder::Scope unrecorded(nullptr);
    changes =
        filled(entry.buffer.shape(), 0, compute_type(entry.buffer.dtype()), entry.buffer.device());
  }
  return changes;
}

void BufferSync::watch(const std::function<void()>& forward) {
  const auto stamp_of = [](const Tensor& x) {
    return std::pair(x.storage()->id(), x.storage()->version());
  };
  std::map<std::string, std::pair<uint64_t, uint64_t>> stamps;
  std::map<std::string, Tensor> old_values;
  for (const Entry& entry : shared_buffers()) {
    stamps[entry.name] = stamp_of(entry.buffer);
    if (entry.rule == BufferRule::kSum) old_values[entry.name] = copy_of(entry.buffer);
  }
  forward();
  taped_forwards_ += int{is_grad_enabled()};
  if (stamps.empty()) return;
  for (const Entry& entry : shared_buffers()) {
    if (stamps[entry.name] == stamp_of(entry.buffer)) continue;
    written_.insert(entry.name);
    if (!old_values.contains(entry.name)) continue;
    const auto grown = [](Expr changes, Expr now, Expr old) { return changes + (now - old); };
    store(changes_to(entry),
          formula(grown, changes_to(entry), entry.buffer, old_values[entry.name]));
  }
}

// All three rules are sums, so one collective serves them, and a rank that has joined adds zeros.
Formula BufferSync::contribution(const Entry& entry, bool is_root) {
  if (is_root || entry.rule == BufferRule::kAverage) return value_of(entry.buffer);
  return entry.rule == BufferRule::kSum ? value_of(changes_to(entry)) : value_of(0);
}

/// `senders` says whether the root took part, and how many ranks did.
Formula BufferSync::outcome(const Entry& entry, const Tensor& total, const Tensor& senders) {
  const Tensor has_root = views::select(senders, 0, 0), ranks = views::select(senders, 0, 1);
  if (entry.rule == BufferRule::kAverage)
    return formula([](Expr sum, Expr count) { return sum / count; }, total, ranks);
  const auto merged = [](Expr sum, Expr rooted, Expr own, Expr changes) {
    return where(rooted != 0, sum, own - changes + sum);
  };
  return formula(merged, total, has_root, entry.buffer,
                 entry.rule == BufferRule::kSum ? Operand(changes_to(entry)) : Operand(0));
}

void BufferSync::synchronize(ProcessGroup& group) {
  // A pass that is still to come may have saved a constant, such as a mask, and would refuse to run
  // after a write, even of the same values.
  const bool spares_constants =
      std::exchange(taped_forwards_, 0) != 1 || autograd::graph_is_retained();
  const bool is_root = group.rank() == 0;
  std::map<std::pair<DeviceType, DType>, std::vector<Entry>> by_type;
  for (Entry& entry : shared_buffers()) {
    by_type[{entry.buffer.device().type, compute_type(entry.buffer.dtype())}].push_back(
        std::move(entry));
  }
  for (const auto& [type, entries] : by_type) {
    Tensors models;
    for (const Entry& entry : entries) models.push_back(entry.buffer);
    models.push_back(empty({2}, type.second));
    const Flat flat(models, models[0].device(), compute_type);
    const Tensor& senders = flat.parts.back();

    prim::MapEach pack, unpack, forget;
    pack.maps.push_back({value_of(int{is_root}), {views::select(senders, 0, 0)}});
    pack.maps.push_back({value_of(1), {views::select(senders, 0, 1)}});
    for (size_t i = 0; i < entries.size(); ++i) {
      const Entry& entry = entries[i];
      pack.maps.push_back({contribution(entry, is_root), {flat.parts[i]}});
      if (entry.rule == BufferRule::kSum) forget.maps.push_back({value_of(0), {changes_to(entry)}});
      const bool may_differ = entry.rule != BufferRule::kBroadcast ||
                              (!is_root && (!spares_constants || written_.contains(entry.name)));
      if (may_differ)
        unpack.maps.push_back({outcome(entry, flat.parts[i], senders), {entry.buffer}});
    }
    dispatch(std::move(pack));
    group.all_reduce(flat.vectors[0], ReduceOp::kSum, "buffers");
    dispatch(std::move(unpack));
    dispatch(std::move(forget));
  }
}

void BufferSync::adopt(ProcessGroup& group, int root) {
  Tensors buffers;
  for (const Entry& entry : shared_buffers()) buffers.push_back(entry.buffer);
  broadcast_each(group, buffers, root, "buffers");
  for (const auto& [name, changes] : changes_) fill(changes, 0);
}

}  // namespace mezzo::parallel
