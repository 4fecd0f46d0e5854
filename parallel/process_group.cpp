#include "mezzo/parallel/process_group.h"

#include <algorithm>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/core/views.h"
#include "mezzo/parallel/protocol.h"
#include "mezzo/parallel/supervisor.h"

namespace mezzo::parallel {
namespace {

using Kind = prim::Collective::Kind;

Placement placement_of(const GroupOptions& options) {
  Placement placement =
      options.placement ? *options.placement : Placement::from_environment().value_or(Placement());
  MEZZO_CHECK_AS(ValueError, placement.rank >= 0 && placement.rank < placement.world_size,
                 "init_process_group: there is no rank ", placement.rank, " among ",
                 placement.world_size);
  if (placement.world_size == 1) return placement;
  MEZZO_CHECK_AS(ValueError, !placement.address.empty(),
                 "init_process_group: set MASTER_ADDR to the machine of rank 0");
  MEZZO_CHECK_AS(ValueError, placement.port > 0 && placement.port <= UINT16_MAX,
                 "init_process_group: there is no port ", placement.port);
  return placement;
}

Device device_of(const GroupOptions& options, int local_rank) {
  const std::string& name = options.backend;
  MEZZO_CHECK_AS(ValueError, name.empty() || name == "nccl" || name == "gloo",
                 "init_process_group: the backend must be nccl or gloo, but is '", name, "'");
  if (options.device && (name.empty() || options.device->is_cuda() == (name == "nccl")))
    return *options.device;
  if (name == "gloo" || (name.empty() && !cuda_is_available())) return kCPU;
  if (current_gpu() != kCUDA) return current_gpu();
  return {DeviceType::kCUDA, local_rank % std::max(1, device_count(DeviceType::kCUDA))};
}

/// What the libraries, which see booleans as bytes, must do to get the result of `op`.
ReduceOp op_for(ReduceOp op, DType dtype, int ranks) {
  MEZZO_CHECK_AS(ValueError, op != ReduceOp::kAverage || is_floating(dtype),
                 "an average across ranks needs a floating-point tensor, but got ", dtype);
  if (dtype == kBool && op == ReduceOp::kSum) return ReduceOp::kMax;
  return op == ReduceOp::kAverage && ranks == 1 ? ReduceOp::kSum : op;
}

void check_parts(const char* op, const Tensor& whole, const Tensor& part, int ranks) {
  MEZZO_CHECK(whole.dtype() == part.dtype() && whole.numel() == part.numel() * ranks, op, ": ",
              describe(whole), " does not hold ", describe(part), " for each of ", ranks, " ranks");
}

int position_of(int rank, const std::vector<int>& ranks) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

/// Takes out the parcels that a rank sends to itself, and copies them.
void deliver_own(std::vector<Parcel>& sent, std::vector<Parcel>& received, int rank) {
  const auto take = [&](std::vector<Parcel>& parcels) {
    std::vector<Parcel> own;
    const auto is_own = [&](const Parcel& parcel) { return parcel.peer == rank; };
    std::ranges::copy_if(parcels, std::back_inserter(own), is_own);
    std::erase_if(parcels, is_own);
    return own;
  };
  const std::vector<Parcel> sources = take(sent), targets = take(received);
  MEZZO_CHECK_AS(ValueError, sources.size() == targets.size(),
                 "a rank can send to itself only what it receives at the same time");
  for (size_t i = 0; i < sources.size(); ++i) {
    const Tensor &source = sources[i].data, &target = targets[i].data;
    MEZZO_CHECK_AS(ValueError, source.dtype() == target.dtype() && source.numel() == target.numel(),
                   "rank ", rank, " sends itself ", describe(source), ", but expects ",
                   describe(target));
    copy(target, views::reshape(source, target.shape()));
  }
}

std::shared_ptr<ProcessGroup>& the_default_group() {
  // Never destroyed: the backends may be gone by then.
  static auto& group = *new std::shared_ptr<ProcessGroup>;
  return group;
}

}  // namespace

ProcessGroup::ProcessGroup(const GroupOptions& options)
    : placement_(placement_of(options)),
      ranks_(protocol::Channel().ranks(placement_.world_size)),
      rank_(placement_.rank),
      device_(device_of(options, placement_.local_rank)) {
  MEZZO_CHECK_AS(ValueError, options.timeout >= std::chrono::seconds(1),
                 "init_process_group: the timeout must be at least a second");
  collective_library(device_);  // If there is none, that is said before any wait.
  supervisor_ = make_owned_by_process<Supervisor>(
      std::make_shared<Job>(placement_, options.timeout),
      protocol::Channel{.timeout = options.timeout}, ranks_, rank_, device_);
}

ProcessGroup::ProcessGroup(const ProcessGroup& parent, std::vector<int> ranks,
                           const std::string& label, Device device,
                           std::chrono::milliseconds timeout)
    : placement_(parent.placement_),
      ranks_(std::move(ranks)),
      rank_(position_of(placement_.rank, ranks_)),
      device_(device),
      is_subgroup_(true),
      supervisor_(make_owned_by_process<Supervisor>(
          parent.supervisor().job(),
          protocol::Channel{protocol::Channel::name_for(ranks_, label), timeout}, ranks_, rank_,
          device)) {}

std::shared_ptr<ProcessGroup> ProcessGroup::subgroup(
    std::vector<int> ranks, const std::string& backend,
    std::optional<std::chrono::milliseconds> timeout) {
  std::ranges::sort(ranks);
  MEZZO_CHECK_AS(ValueError, std::ranges::adjacent_find(ranks) == ranks.end(),
                 "new_group: a rank is listed twice");
  for (int& member : ranks) {
    MEZZO_CHECK_AS(ValueError, member >= 0 && member < size(), "new_group: there is no rank ",
                   member, " among ", size());
    member = ranks_[member];
  }
  const Device device = device_of({.backend = backend, .device = device_}, placement_.local_rank);
  if (!std::ranges::binary_search(ranks, placement_.rank)) return nullptr;
  const protocol::Channel& own = supervisor().channel();
  const std::string label = concat(subgroups_.count(ranks) + 1, " of ", own.name);
  const std::shared_ptr<ProcessGroup> made(
      new ProcessGroup(*this, ranks, label, device, timeout.value_or(own.timeout)));
  return subgroups_.emplace(std::move(ranks), made)->second;
}

ProcessGroup::~ProcessGroup() {
  try {
    if (std::uncaught_exceptions() > 0) abort("threw an exception");
    close();
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

Supervisor& ProcessGroup::supervisor() const {
  MEZZO_CHECK(supervisor_, "the process group has been destroyed");
  if (size() > 1) owner_.check("a process group");
  return *supervisor_;
}

Stream& ProcessGroup::side_stream() {
  if (side_stream_ == nullptr) side_stream_ = &backend(device_).new_stream();
  return *side_stream_;
}

void ProcessGroup::run(prim::Collective collective) {
  const Tensor result = collective.output;
  collective.op = op_for(collective.op, result.dtype(), size());
  // The libraries have no arithmetic for these types.
  const bool widens =
      (result.dtype() == kInt16 || is_float8(result.dtype())) &&
      (collective.kind == Kind::kAllReduce || collective.kind == Kind::kReduceScatter);
  const auto wide = widens ? std::optional(compute_type(result.dtype())) : std::nullopt;
  if (collective.input.defined())
    collective.input = packed(on_device(collective.input, device_), wide);
  const Tensor staged = collective.output = packed(on_device(result, device_), wide);
  supervisor().dispatch(std::move(collective));
  if (!staged.is(result)) copy(result, staged);
}

void ProcessGroup::all_reduce(const Tensor& x, ReduceOp op, const std::string& purpose) {
  run({.kind = Kind::kAllReduce, .output = x, .op = op, .purpose = purpose});
}

void ProcessGroup::broadcast(const Tensor& x, int root, const std::string& purpose) {
  MEZZO_CHECK_AS(ValueError, root >= 0 && root < size(), "broadcast: there is no rank ", root,
                 " among ", size());
  run({.kind = Kind::kBroadcast, .output = x, .root = root, .purpose = purpose});
}

void ProcessGroup::all_gather(const Tensor& output, const Tensor& input,
                              const std::string& purpose) {
  check_parts("all_gather", output, input, size());
  run({.kind = Kind::kAllGather, .output = output, .input = input, .purpose = purpose});
}

void ProcessGroup::reduce_scatter(const Tensor& output, const Tensor& input, ReduceOp op) {
  check_parts("reduce_scatter", input, output, size());
  run({.kind = Kind::kReduceScatter, .output = output, .input = input, .op = op});
}

void ProcessGroup::exchange(std::vector<Parcel> sent, std::vector<Parcel> received,
                            const std::string& purpose) {
  for (std::vector<Parcel>* parcels : {&sent, &received}) {
    for (const Parcel& parcel : *parcels) {
      MEZZO_CHECK_AS(ValueError, parcel.peer >= 0 && parcel.peer < size(), "there is no rank ",
                     parcel.peer, " among ", size(), " to exchange a message with");
    }
    // Two ranks may list their tags in different orders.
    std::ranges::stable_sort(*parcels, {}, &Parcel::tag);
  }
  // A result may be the very tensor that is sent.
  for (Parcel& parcel : sent) {
    const bool is_overwritten = std::ranges::any_of(received, [&](const Parcel& other) {
      return other.data.storage() == parcel.data.storage();
    });
    parcel.data = packed(on_device(is_overwritten ? copy_of(parcel.data) : parcel.data, device_));
  }
  deliver_own(sent, received, rank_);
  if (sent.empty() && received.empty()) return;
  std::vector<Parcel> staged = received;
  for (Parcel& parcel : staged) {
    const Tensor& x = parcel.data;
    if (x.device() != device_ || !x.is_contiguous())
      parcel.data = empty(x.shape(), x.dtype(), device_);
  }
  supervisor().dispatch(
      {.kind = Kind::kExchange, .purpose = purpose, .sent = std::move(sent), .received = staged});
  for (size_t i = 0; i < staged.size(); ++i) {
    if (!staged[i].data.is(received[i].data)) copy(received[i].data, staged[i].data);
  }
}

void ProcessGroup::all_to_all(const Tensors& outputs, const Tensors& inputs) {
  MEZZO_CHECK_AS(ValueError, std::ssize(outputs) == size() && std::ssize(inputs) == size(),
                 "all_to_all: there are ", inputs.size(), " inputs and ", outputs.size(),
                 " outputs for ", size(), " ranks");
  std::vector<Parcel> sent, received;
  for (int peer = 0; peer < size(); ++peer) {
    sent.push_back({inputs[peer], peer});
    received.push_back({outputs[peer], peer});
  }
  exchange(std::move(sent), std::move(received), "all_to_all");
}

void ProcessGroup::barrier() {
  const Tensor token = filled({}, 0, kInt32, device_);
  all_reduce(token, ReduceOp::kSum, "a barrier");
  token.item();
}

void ProcessGroup::sum(const Tensor& x) {
  if (size() > 1) all_reduce(x, ReduceOp::kSum, "statistics");
}

std::optional<int> ProcessGroup::join() {
  if (size() == 1) return {};
  Membership* membership = supervisor().job()->membership();
  const auto stand_in = [&](const Message& call) {
    prim::Collective part = protocol::neutral_part_in(call, size(), device_);
    if (part.kind == Kind::kBroadcast && part.root == rank()) {
      abort("has run out of inputs, so it has nothing to send in " + protocol::describe(call));
      membership->check();
    }
    supervisor().dispatch(std::move(part));
  };
  const std::optional<int> longest = membership->join(supervisor().channel(), stand_in);
  return longest ? std::optional(position_of(*longest, ranks_)) : std::nullopt;
}

void ProcessGroup::finish() {
  if (!supervisor_) return;
  backend(device_).drain();
  for (const auto& [ranks, group] : subgroups_) group->finish();
  supervisor_->stop_watching();
}

void ProcessGroup::release() {
  for (const auto& [ranks, group] : subgroups_) group->release();
  supervisor_ = nullptr;
}

void ProcessGroup::close() {
  if (!supervisor_ || !owner_.is_current()) return;
  if (is_subgroup_) barrier();
  finish();
  // Releasing a library cuts its connections, which is an error on any rank that has not finished.
  try {
    if (is_subgroup_) {
      supervisor_->meet_on_host("destroy_process_group");
    } else if (Membership* membership = supervisor_->job()->membership()) {
      membership->leave();
    }
  } catch (...) {
    release();
    throw;
  }
  release();
}

void ProcessGroup::abort(const std::string& cause) {
  if (!supervisor_ || !owner_.is_current()) return;
  if (Membership* membership = supervisor_->job()->membership())
    membership->end_job(concat("rank ", placement_.rank, ' ', cause));
}

std::shared_ptr<ProcessGroup> init_process_group(const GroupOptions& options) {
  MEZZO_CHECK(!default_group(), "init_process_group: there is a process group already");
  the_default_group() = std::make_shared<ProcessGroup>(options);
  Peers::set_world(default_group());
  if (default_group()->device().is_cuda()) set_current_gpu(default_group()->device());
  return default_group();
}

std::shared_ptr<ProcessGroup> default_group() { return the_default_group(); }

void destroy_process_group() {
  Peers::set_world(nullptr);
  if (const auto group = std::exchange(the_default_group(), nullptr)) group->close();
}

}  // namespace mezzo::parallel
