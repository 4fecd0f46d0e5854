#include "mezzo/parallel/process_group.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/current_gpu.h"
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

std::shared_ptr<ProcessGroup>& the_default_group() {
  // Never destroyed: the backends may be gone by then.
  static auto& group = *new std::shared_ptr<ProcessGroup>;
  return group;
}

}  // namespace

ProcessGroup::ProcessGroup(const GroupOptions& options)
    : placement_(placement_of(options)), device_(device_of(options, placement_.local_rank)) {
  MEZZO_CHECK_AS(ValueError, options.timeout >= std::chrono::seconds(1),
                 "init_process_group: the timeout must be at least a second");
  supervisor_ = std::make_shared<Supervisor>(placement_, device_, options.timeout);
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
  return *supervisor_;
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

void ProcessGroup::barrier() {
  const Tensor token = filled({}, 0, kInt32, device_);
  all_reduce(token, ReduceOp::kSum, "a barrier");
  token.item();
}

void ProcessGroup::sum(const Tensor& x) {
  if (size() > 1) all_reduce(x, ReduceOp::kSum, "a layer's statistics");
}

std::optional<int> ProcessGroup::join() {
  Membership* membership = supervisor().membership();
  if (membership == nullptr) return {};
  return membership->join([&](const Message& call) {
    prim::Collective part = protocol::neutral_part_in(call, size(), device_);
    if (part.kind == Kind::kBroadcast && part.root == rank()) {
      abort("has run out of inputs, so it has nothing to send in " + protocol::describe(call));
      membership->check();
    }
    supervisor().dispatch(std::move(part));
  });
}

void ProcessGroup::close() {
  const std::shared_ptr<Supervisor> closing = std::exchange(supervisor_, nullptr);
  if (!closing) return;
  backend(device_).drain();
  if (Membership* membership = closing->membership()) membership->leave();
}

void ProcessGroup::abort(const std::string& cause) {
  if (supervisor_ && supervisor_->membership() != nullptr)
    supervisor_->membership()->end_job(concat("rank ", rank(), ' ', cause));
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
