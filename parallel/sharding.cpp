#include "mezzo/parallel/sharding.h"

#include <set>

#include "mezzo/core/shards.h"
#include "mezzo/optim/state_dict.h"
#include "mezzo/parallel/broadcast.h"

namespace mezzo::parallel {
namespace {

class RankSharding : public optim::Sharding {
 public:
  explicit RankSharding(std::shared_ptr<ProcessGroup> group)
      : group_(std::move(group)), shards_(group_->size()) {}

  /// The largest first, each to the rank that has least.
  void assign(const Tensors& parameters) override {
    Tensors sorted = parameters;
    std::erase_if(sorted, [&](const Tensor& x) { return !assigned_.insert(&x.impl()).second; });
    std::ranges::stable_sort(sorted, std::greater(), &Tensor::numel);
    for (const Tensor& parameter : sorted) {
      MEZZO_CHECK_AS(ValueError, !shard_of(parameter),
                     "after fully_shard, a plain optimizer's state is divided already");
      const auto lightest = std::ranges::min_element(shards_, {}, &Shard::elements);
      lightest->parameters.push_back(parameter);
      lightest->elements += parameter.numel();
      if (lightest - shards_.begin() == group_->rank()) own_.insert(&parameter.impl());
    }
  }

  bool owns(const Tensor& parameter) const override { return own_.contains(&parameter.impl()); }

  void share() override {
    for (int rank = 0; rank < group_->size(); ++rank) {
      Tensors trained = shards_[rank].parameters;
      std::erase_if(trained, [](const Tensor& x) { return !x.requires_grad(); });
      broadcast_each(*group_, trained, rank, "the parameters of an optimizer's shard");
    }
  }

 private:
  struct Shard {
    Tensors parameters;
    int64_t elements = 0;
  };

  std::shared_ptr<ProcessGroup> group_;
  std::vector<Shard> shards_;
  std::set<const TensorImpl*> assigned_, own_;
};

}  // namespace

void shard_state(optim::Optimizer& optimizer, std::shared_ptr<ProcessGroup> group) {
  MEZZO_CHECK(group, "sharding an optimizer: call init_process_group first");
  optimizer.set_sharding(std::make_shared<RankSharding>(std::move(group)));
}

io::Value consolidated_state_dict(optim::Optimizer& optimizer, ProcessGroup& group) {
  const io::Value own = optim::partial_state_dict(optimizer);
  io::Dict states;
  for (int rank = 0; rank < group.size(); ++rank) {
    const io::Value shard = broadcast_value(group, own["state"], rank, "an optimizer's shard");
    std::ranges::copy(shard.as<io::Dict>(), std::back_inserter(states));
  }
  std::ranges::sort(states, {}, [](const auto& entry) { return entry.first; });
  return io::Dict{{"state", std::move(states)}, {"param_groups", own["param_groups"]}};
}

}  // namespace mezzo::parallel
