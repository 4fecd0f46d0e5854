#include "mezzo/cuda/runtime/compiled_step.h"

#include "mezzo/core/services/communicator.h"
#include "mezzo/core/services/tracer.h"
#include "mezzo/cuda/run_any.h"

namespace mezzo::cuda {
namespace {

bool involves_other_ranks(const Primitive& primitive) {
  const auto* collective = std::get_if<prim::Communicate>(&primitive);
  return collective != nullptr && !collective->communicator->is_alone();
}

/// Queues a collective on a stream of its own, behind this thread's work. Returns its end.
OwnedEvent launch_aside(Gpu& gpu, const Primitive& collective) {
  struct Aside {
    CudaStream* stream = nullptr;
  };
  CudaStream*& aside = gpu.state<Aside>().stream;
  if (aside == nullptr) aside = &gpu.new_stream(Priority::kCollective);
  CudaStream& own = gpu.stream();
  aside->wait_for(own.mark());
  gpu.set_stream(*aside);
  try {
    run_any(gpu, collective);
  } catch (...) {
    gpu.set_stream(own);
    throw;
  }
  gpu.set_stream(own);
  return aside->mark();
}

size_t count_branches(const Schedule& schedule) {
  int last = 0;
  for (const Schedule::Place& place : schedule.places) last = std::max(last, place.branch);
  return last + 1;
}

std::shared_ptr<GraphScratch> scratch_of(const Schedule& schedule) {
  if (!schedule.scratch->has_value()) *schedule.scratch = std::make_shared<GraphScratch>();
  return std::any_cast<std::shared_ptr<GraphScratch>>(*schedule.scratch);
}

cudaGraph_t graph_of(const CudaStream& recording) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(recording.get(), &status, nullptr, &graph), "inspect a graph");
  return graph;
}

int64_t nodes_so_far(const CudaStream& recording) {
  size_t nodes = 0;
  check(cudaGraphGetNodes(graph_of(recording), nullptr, &nodes), "count a graph's nodes");
  return static_cast<int64_t>(nodes);
}

/// Lets the kernels of the longest chain start their blocks first. The others fill their gaps.
void prioritize(const CudaStream& recording, std::span<const Schedule::Place> places,
                const std::vector<int64_t>& node_ends) {
  size_t count = nodes_so_far(recording);
  if (count == 0) return;
  std::vector<cudaGraphNode_t> nodes(count);
  check(cudaGraphGetNodes(graph_of(recording), nodes.data(), &count), "list a graph's nodes");
  for (int64_t node = 0; node < std::ssize(nodes); ++node) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(nodes[node], &type), "inspect a graph");
    if (type != cudaGraphNodeTypeKernel ||
        places[std::ranges::upper_bound(node_ends, node) - node_ends.begin()].has_slack)
      continue;
    const cudaLaunchAttributeValue urgent{.priority = static_cast<int>(Priority::kUrgent)};
    check(cudaGraphKernelNodeSetAttribute(nodes[node], cudaLaunchAttributePriority, &urgent),
          "prioritize a kernel");
  }
}

/// Queues the positions from `begin` up to `end`, and returns how many nodes there are after each.
std::vector<int64_t> queue_on_branches(Gpu& gpu, const Schedule& schedule, size_t begin,
                                       size_t end) {
  std::map<size_t, OwnedEvent> awaited;
  for (size_t position = begin; position < end; ++position) {
    for (size_t earlier : schedule.places[position].waits) awaited.try_emplace(earlier);
  }
  const size_t branches = count_branches(schedule);
  const CudaStream& trunk = gpu.recording_stream(0);
  const OwnedEvent start = trunk.mark();
  for (size_t branch = 1; branch < branches; ++branch) gpu.recording_stream(branch).wait_for(start);

  std::vector<int64_t> node_ends;
  for (size_t position = begin; position < end; ++position) {
    const Schedule::Place& place = schedule.places[position];
    CudaStream& stream = gpu.recording_stream(place.branch);
    for (size_t earlier : place.waits) {
      if (earlier >= begin) stream.wait_for(awaited[earlier]);
    }
    gpu.set_stream(stream);
    run_any(gpu, schedule.primitives[position]);
    node_ends.push_back(nodes_so_far(stream));
    if (const auto found = awaited.find(position); found != awaited.end())
      found->second = stream.mark();
  }
  for (size_t branch = 1; branch < branches; ++branch)
    trunk.wait_for(gpu.recording_stream(branch).mark());
  prioritize(trunk, std::span(schedule.places).subspan(begin), node_ends);
  return node_ends;
}

}  // namespace

CompiledStep::CompiledStep(Gpu& gpu, Schedule schedule)
    : gpu_(gpu), schedule_(std::move(schedule)), storages_(gpu.device()) {
  cut_into_pieces();
  int64_t first_node = 0;
  for (Piece& piece : pieces_) {
    if (involves_other_ranks(schedule_.primitives[piece.begin])) {
      node_ends_.push_back(first_node);
      ++launches_;
    } else {
      record(piece, first_node);
      launches_ += piece.graph->nodes();
      if (piece.graph->nodes() > 0) first_node += Tracer::kNodesOfGraph;
    }
  }
  for (const Primitive& primitive : schedule_.primitives) storages_.add(primitive);
}

/// A graph ends before each collective, and before the first primitive that needs its result.
void CompiledStep::cut_into_pieces() {
  const std::vector<Primitive>& primitives = schedule_.primitives;
  std::optional<size_t> latest, finished;
  for (size_t position = 0; position < primitives.size(); ++position) {
    std::optional<size_t> awaited;
    // A collective of a lone rank shares its branch with the others, so it has no waits for them.
    const Schedule::Place& place = schedule_.places[position];
    std::vector<size_t> waits = place.waits;
    if (involves_other_ranks(primitives[position])) {
      latest = position;
    } else if (latest && schedule_.places[*latest].branch == place.branch) {
      waits.push_back(*latest);
    }
    for (const size_t earlier : waits) {
      if (involves_other_ranks(primitives[earlier]) && earlier > finished)
        awaited = finished = earlier;
    }
    if (position == 0 || awaited || involves_other_ranks(primitives[position]) ||
        involves_other_ranks(primitives[position - 1]))
      pieces_.push_back({position, position, awaited});
    ++pieces_.back().end;
  }
}

void CompiledStep::record(Piece& piece, int64_t first_node) {
  const auto queue = [&] {
    for (const int64_t end : queue_on_branches(gpu_, schedule_, piece.begin, piece.end))
      node_ends_.push_back(first_node + end);
  };
  piece.graph =
      std::make_unique<Graph>(gpu_, queue, count_branches(schedule_), scratch_of(schedule_));
}

void CompiledStep::run() {
  const GpuLock lock(gpu_);
  if (gpu_.has_several_streams()) {
    storages_.order_after_other_users(gpu_);
    storages_.note_use(gpu_);
  }
  std::map<size_t, OwnedEvent> collectives;
  for (const Piece& piece : pieces_) {
    if (piece.awaited) gpu_.stream().wait_for(collectives.at(*piece.awaited));
    if (piece.graph) {
      piece.graph->launch(gpu_);
    } else {
      collectives[piece.begin] = launch_aside(gpu_, schedule_.primitives[piece.begin]);
    }
  }
  if (!collectives.empty()) gpu_.stream().wait_for(collectives.rbegin()->second);
}

}  // namespace mezzo::cuda
