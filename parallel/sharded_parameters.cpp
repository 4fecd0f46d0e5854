#include "mezzo/parallel/sharded_parameters.h"

#include <utility>

#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/checkpoint.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/refetch.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"
#include "mezzo/profiler/record_function.h"

namespace mezzo::parallel {
namespace {

constexpr const char* kFullyShard = "fully_shard";

void make_shard(const Tensor& parameter, const std::shared_ptr<ProcessGroup>& group) {
  const Device device = group->device().is_cuda() ? group->device() : parameter.device();
  // One at a time, as the whole model may not fit on a GPU.
  const Tensor whole = packed(on_device(parameter.detach(), device));
  group->broadcast(whole, 0, "the first values of a sharded parameter");
  const Shard shard{whole.shape(), group, group->rank(), group->size()};
  const Tensor rows = own_rows(whole, shard), own = empty(rows.shape(), rows.dtype(), device);
  copy(own, rows);
  parameter.set_grad({});
  parameter.set_data(own);
  declare_shard(parameter, shard);
}

}  // namespace

/// One forward pass of a layer that has freed its weights. It lives for as long as the tape has
/// saved any of them, and gathers them again when one is asked for.
class ShardedParameters::Call {
 public:
  Call(std::shared_ptr<ShardedParameters> owner, std::vector<DType> dtypes,
       std::weak_ptr<Call> earlier)
      : owner_(std::move(owner)),
        shards_(owner_->shards_.begin(), owner_->shards_.end()),
        dtypes_(std::move(dtypes)),
        earlier_(std::move(earlier)) {}

  std::shared_ptr<Storage> fetch(size_t index) {
    if (wholes_.empty()) {
      const profiler::RecordFunction range("fully_shard.gather");
      begin();
      wholes_ = std::move(*under_way_).finish();
      under_way_.reset();
      if (const auto earlier = earlier_.lock()) earlier->begin();
    }
    return wholes_[index].storage();
  }

  /// For a tape that is retained.
  void release() { wholes_.clear(); }

 private:
  void begin() {
    if (under_way_ || !wholes_.empty()) return;
    Tensors unchanged;
    for (const Saved& shard : shards_) unchanged.push_back(shard.get());
    under_way_ = owner_->begin_gathering(unchanged, dtypes_);
  }

  std::shared_ptr<ShardedParameters> owner_;
  std::vector<Saved> shards_;
  std::vector<DType> dtypes_;
  std::weak_ptr<Call> earlier_;
  std::optional<Gathering> under_way_;
  Tensors wholes_;
};

/// A call of an outermost layer, with those inside it.
struct ShardedParameters::Pass {
  struct Ahead {
    std::shared_ptr<ShardedParameters> layer;
    std::vector<DType> dtypes;
    Gathering gathering;
  };

  static inline thread_local Pass* current = nullptr;

  Pass() { current = this; }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { current = nullptr; }

  /// Where the layer that began last is to remember its successor.
  std::shared_ptr<std::weak_ptr<ShardedParameters>> successor;
  std::optional<Ahead> ahead;
  std::weak_ptr<Call> latest_call;
};

ShardedParameters::ShardedParameters(std::string name, Tensors parameters,
                                     std::shared_ptr<ProcessGroup> group, ShardOptions options)
    : name_(std::move(name)),
      shards_(std::move(parameters)),
      is_linear_weight_(shards_.size()),
      group_(std::move(group)),
      options_(options) {
  for (const std::optional<DType>& dtype : {options.param_dtype, options.reduce_dtype}) {
    MEZZO_CHECK_AS(ValueError, is_floating(dtype.value_or(kFloat32)), kFullyShard,
                   ": param_dtype and reduce_dtype must be floating-point");
  }
  const Recorder::Scope unrecorded(nullptr);
  for (const Tensor& parameter : shards_) {
    if (!shard_of(parameter)) make_shard(parameter, group_);
    const Shard shard = *shard_of(parameter);
    MEZZO_CHECK_AS(ValueError, shard.holders == group_, kFullyShard, ": ", name_,
                   " shares a parameter with a module that another group has divided");
    shapes_.push_back(shard.whole_shape);
  }
}

std::vector<DType> ShardedParameters::dtypes_now() const {
  std::vector<DType> dtypes;
  for (size_t i = 0; i < shards_.size(); ++i) {
    const DType own = shards_[i].dtype(),
                usual = is_linear_weight_[i] ? linear_dtype_for(shards_[i]) : own;
    dtypes.push_back(is_floating(own) ? options_.param_dtype.value_or(usual) : own);
  }
  return dtypes;
}

Gathering ShardedParameters::begin_gathering(const Tensors& shards,
                                             const std::vector<DType>& dtypes) const {
  return {*group_, shards, shapes_, dtypes, "the weights of " + name_};
}

void ShardedParameters::put_on_tape(const Tensors& wholes, const std::shared_ptr<Call>& call) {
  Tensors outputs, trained;
  for (size_t i = 0; i < shards_.size(); ++i) {
    if (!shards_[i].requires_grad()) continue;
    outputs.push_back(wholes[i]);
    trained.push_back(shards_[i]);
  }
  const auto backward = [self = shared_from_this(), trained, weak_call = std::weak_ptr(call)](
                            const Tensors& grads, const Needs& /*needs*/) {
    if (const auto retained = weak_call.lock()) retained->release();
    return scatter_average(*self->group_, grads, trained, self->options_.reduce_dtype,
                           "the gradients of " + self->name_);
  };
  if (!trained.empty()) record_outputs(kFullyShard, outputs, trained, backward);
}

Tensors ShardedParameters::gather() {
  Tensors wholes = begin_gathering(shards_, dtypes_now()).finish();
  put_on_tape(wholes, nullptr);
  return wholes;
}

Tensors ShardedParameters::gather_in(Pass& pass, bool is_outermost) {
  const profiler::RecordFunction range("fully_shard.gather");
  const std::shared_ptr<ShardedParameters> self = shared_from_this();
  Tensors wholes;
  if (!shards_.empty()) {
    const std::vector<DType> dtypes = dtypes_now();
    std::optional<Pass::Ahead> ahead = std::exchange(pass.ahead, {});
    Gathering gathering = ahead && ahead->layer == self && ahead->dtypes == dtypes
                              ? std::move(ahead->gathering)
                              : begin_gathering(shards_, dtypes);
    std::shared_ptr<Call> call;
    Gathering::MakeStorage make_storage;
    if (options_.reshard_after_forward.value_or(!is_outermost)) {
      pass.latest_call = call = std::make_shared<Call>(self, dtypes, pass.latest_call);
      make_storage = [&](size_t index, int64_t bytes) {
        return autograd::refetchable_storage(shards_[0].device(), bytes,
                                             [call, index] { return call->fetch(index); });
      };
    }
    wholes = std::move(gathering).finish(make_storage);
    put_on_tape(wholes, call);
    if (pass.successor) *pass.successor = self;
  } else if (!is_outermost) {
    return wholes;
  }
  pass.successor = {self, is_outermost ? &first_inside_ : &next_};
  if (const auto next = std::exchange(*pass.successor, {}).lock()) {
    const std::vector<DType> dtypes = next->dtypes_now();
    pass.ahead = Pass::Ahead{next, dtypes, next->begin_gathering(next->shards_, dtypes)};
  }
  return wholes;
}

void ShardedParameters::run(const Substitute& substitute, const std::function<void()>& forward) {
  std::optional<Pass> own_pass;
  if (Pass::current == nullptr) own_pass.emplace();
  const Tensors wholes = gather_in(*Pass::current, own_pass.has_value());

  std::vector<std::pair<Saved, autograd::Edge>> saved;
  std::vector<uint64_t> versions;
  for (const Tensor& whole : wholes) {
    saved.emplace_back(save(whole), autograd::edge_of(whole));
    versions.push_back(whole.storage()->version());
  }
  const autograd::Surroundings surroundings(
      [substitute, saved, group = group_](const std::function<void()>& again) {
        Tensors same;
        for (const auto& [values, edge] : saved)
          same.push_back(autograd::with_producer(values.get(), edge));
        const Peers::Scope peers(group);
        substitute(same, again);
      });
  const Peers::Scope peers(group_);
  substitute(wholes, forward);
  for (size_t i = 0; i < wholes.size(); ++i) {
    MEZZO_CHECK(wholes[i].storage()->version() == versions[i], kFullyShard, ": ", name_,
                " has written to a parameter of shape ", shapes_[i],
                " in its forward pass, which would change only a copy; do that outside the call");
  }
}

DType linear_dtype_for(const Tensor& weight) {
  return amp::apply_rule(amp::rule_in_force("linear", amp::Rule::kLow), weight.dtype(),
                         weight.device());
}

Tensor whole_of(const Tensor& part, const Tensor& parameter) {
  const std::optional<Shard> shard = shard_of(parameter);
  MEZZO_CHECK(shard && part.shape() == parameter.shape(), kFullyShard, ": ", describe(part),
              " is no shard");
  run_queued_work();
  const Recorder::Scope unrecorded(nullptr);
  Gathering gathering(static_cast<ProcessGroup&>(*shard->holders), {part.detach()},
                      {shard->whole_shape}, {part.dtype()},
                      "the state_dict of a sharded model, which every rank must call");
  const Tensor whole = std::move(gathering).finish()[0];
  return on_device(whole, kCPU);
}

}  // namespace mezzo::parallel
