#include "mezzo/parallel/data_parallel.h"

#include <unordered_map>

#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/segment.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/ops/join.h"
#include "mezzo/profiler/record_function.h"

namespace mezzo::parallel {
namespace {

using autograd::Edge;
using profiler::RecordFunction;

constexpr const char* kDataParallel = "DataParallel";

/// The inputs of each replica that gets any: a small batch leaves some out.
std::vector<Tensors> scatter(const Replicas& replicas, const Tensors& inputs, int64_t dim) {
  const RecordFunction range("DataParallel.scatter");
  std::vector<Tensors> pieces;
  size_t count = 0;
  for (const Tensor& x : inputs) {
    const bool divides = x.defined() && x.dim() > 0;
    pieces.push_back(divides ? chunk(x, std::ssize(replicas), dim) : Tensors());
    MEZZO_CHECK(!divides || count == 0 || pieces.back().size() == count, kDataParallel, ": input ",
                x.shape(), " divides into ", pieces.back().size(), " pieces along dimension ", dim,
                ", but an earlier one into ", count);
    if (divides) count = pieces.back().size();
  }
  std::vector<Tensors> scattered(std::max<size_t>(count, 1));
  for (size_t replica = 0; replica < scattered.size(); ++replica) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor piece = pieces[i].empty() ? inputs[i] : pieces[i][replica];
      // A write to a view would change the history of all the other pieces.
      if (piece.defined() && needs_tape({piece})) piece = piece.clone();
      scattered[replica].push_back(piece.defined() ? piece.to(replicas.device(replica)) : piece);
    }
  }
  return scattered;
}

Tensors gather(const std::vector<Tensors>& outputs, int64_t dim, Device device) {
  const RecordFunction range("DataParallel.gather");
  Tensors joined(outputs[0].size());
  for (size_t i = 0; i < joined.size(); ++i) {
    Tensors pieces;
    for (const Tensors& own : outputs) {
      MEZZO_CHECK(own.size() == joined.size() && own[i].defined() == outputs[0][i].defined(),
                  kDataParallel, ": the replicas returned different numbers of tensors");
      if (own[i].defined()) pieces.push_back(own[i].to(device));
    }
    if (!pieces.empty()) joined[i] = pieces[0].dim() == 0 ? stack(pieces) : cat(pieces, dim);
  }
  return joined;
}

/// The replicas' tapes as one node, whose inputs are the module's parameters, and then whatever
/// else they lead to.
class ParallelBackward {
 public:
  /// Gives `outputs` this node as their history.
  static void attach(const std::shared_ptr<Replicas>& replicas, const autograd::Segment& segment,
                     std::vector<Tensors>& outputs) {
    ParallelBackward backward(replicas);
    std::vector<Edge> inputs;
    for (const Tensor& parameter : replicas->parameters(0))
      inputs.push_back(autograd::edge_of(parameter));
    Tensors results;
    for (Tensors& own : outputs) {
      Branch& branch = backward.branches_.emplace_back(Branch{results.size()});
      std::vector<Edge> ends;
      for (Tensor& output : own) {
        if (!output.defined() || !output.requires_grad()) continue;
        ends.push_back(autograd::edge_of(output));
        branch.outputs.push_back(output);
        results.push_back(output = output.detach());
      }
      branch.exits = segment.exits(std::move(ends));
      backward.route_last_branch(inputs);
    }
    if (results.empty()) return;
    const auto node = std::make_shared<autograd::Node>("data_parallel", std::move(inputs), results);
    node->backward = std::move(backward);
    for (int i = 0; i < std::ssize(results); ++i)
      autograd::history_of(results[i]).producer = {node, i};
  }

  Tensors operator()(const Tensors& grads, const Needs& needs) const {
    const size_t parameters = replicas_->parameters(0).size();
    std::vector<Tensors> of_parameters(branches_.size(), Tensors(parameters));
    Tensors results(needs.size());
    const bool retain = autograd::graph_is_retained();
    replicas_->threads().run(branches_.size(), [&](size_t replica) {
      const RecordFunction range("DataParallel.compute");
      const Branch& branch = branches_[replica];
      Tensors outputs, seeds;
      for (size_t i = 0; i < branch.outputs.size(); ++i) {
        if (!grads[branch.first_output + i].defined()) continue;
        outputs.push_back(branch.outputs[i]);
        seeds.push_back(grads[branch.first_output + i]);
      }
      const Tensors found =
          autograd::grad_up_to(branch.exits, outputs, seeds, kDataParallel, retain);
      for (size_t i = 0; i < found.size(); ++i) {
        const size_t input = branch.inputs[i];
        (input < parameters ? of_parameters[replica] : results)[input] = found[i];
      }
    });
    const RecordFunction range("DataParallel.reduce");
    std::ranges::move(replicas_->reduce(of_parameters), results.begin());
    return results;
  }

 private:
  struct Branch {
    size_t first_output;
    Tensors outputs;
    std::vector<Edge> exits;
    /// For each exit, the input of the node that it stands for.
    std::vector<size_t> inputs;
  };

  explicit ParallelBackward(std::shared_ptr<Replicas> replicas) : replicas_(std::move(replicas)) {}

  void route_last_branch(std::vector<Edge>& inputs) {
    std::unordered_map<const TensorImpl*, size_t> positions;
    const Tensors& parameters = replicas_->parameters(branches_.size() - 1);
    for (size_t i = 0; i < parameters.size(); ++i) positions[&parameters[i].impl()] = i;
    Branch& branch = branches_.back();
    for (const Edge& exit : branch.exits) {
      const auto found = positions.find(exit.node->leaf.handle().get());
      branch.inputs.push_back(found != positions.end() ? found->second : inputs.size());
      if (found == positions.end()) inputs.push_back(exit);
    }
  }

  std::shared_ptr<Replicas> replicas_;
  std::vector<Branch> branches_;
};

}  // namespace

Tensors run_in_parallel(const std::shared_ptr<Replicas>& replicas, const Tensors& inputs,
                        const ReplicaCall& call, int64_t dim, Device output_device) {
  const std::vector<Tensors> pieces = scatter(*replicas, inputs, dim);
  std::vector<Tensors> outputs(pieces.size());
  const autograd::Segment segment;
  replicas->forward(pieces.size(), [&](size_t replica) {
    const RecordFunction range("DataParallel.compute");
    outputs[replica] = call(replica, pieces[replica]);
  });
  ParallelBackward::attach(replicas, segment, outputs);
  return gather(outputs, dim, output_device);
}

}  // namespace mezzo::parallel
