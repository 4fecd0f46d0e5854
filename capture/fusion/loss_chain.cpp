#include "mezzo/capture/fusion/loss_chain.h"

namespace mezzo::capturing {
namespace {

bool is_fused_loss(const StepGraph& graph, size_t position) {
  const auto* region = graph.as<prim::Region>(position);
  return region != nullptr && std::holds_alternative<prim::CrossEntropy>(region->anchor);
}

}  // namespace

LossChain::LossChain(const StepGraph& graph, size_t position) : loss(position), graph_(graph) {
  const prim::Region& region = *graph.as<prim::Region>(position);
  rows = region.subject().size(0);
  std::set<size_t> users;
  for (const Tensor& x : {region.subject(), region.stored[0]}) {
    if (graph.is_kept(x)) return;
    buffers.push_back({graph.buffer_of(x), {rows, x.stride(0)}, x.dtype()});
    users.insert(graph.readers(x).begin(), graph.readers(x).end());
    users.insert(graph.writers(x).begin(), graph.writers(x).end());
  }
  const std::vector<size_t>& makers = graph.writers(region.subject());
  if (makers.empty() || graph.as<prim::Matmul>(makers[0]) == nullptr) return;
  layer = makers[0];
  const auto takes_part = [&](size_t user) {
    return (user == position || graph.as<prim::Region>(user) == nullptr) && divides(user);
  };
  if (std::ranges::all_of(users, takes_part) && share_nothing_else(users))
    members.assign(users.begin(), users.end());
}

const RowBuffer* LossChain::holder_of(const Tensor& x) const {
  const auto found = std::ranges::find(buffers, graph_.buffer_of(x), &RowBuffer::buffer);
  return found == buffers.end() ? nullptr : &*found;
}

std::optional<int> LossChain::row_dim(const Tensor& x) const {
  const RowBuffer* holder = holder_of(x);
  return holder != nullptr ? holder->row_dim(x) : std::nullopt;
}

bool LossChain::is_cut_along(const Tensor& x, int dim) const {
  return holder_of(x) == nullptr || row_dim(x) == dim;
}

bool LossChain::sums_over_rows(const prim::Matmul& gemm) const {
  return row_dim(gemm.a) == 1 || row_dim(gemm.b) == 0;
}

bool LossChain::divides(const Formula& formula) const {
  return std::ranges::all_of(formula.operands, [&](const Operand& read) {
    if (read.kind == Operand::Kind::kCoordinate) return read.scalar.to<int>() == 1;
    return read.is_tensor() ? is_cut_along(read.tensor, 0) : read.kind == Operand::Kind::kScalar;
  });
}

bool LossChain::divides(const prim::Map& map) const {
  return map.outputs.size() == 1 && row_dim(map.outputs[0]) == 0 && divides(map.formula);
}

bool LossChain::divides(size_t position) const {
  const Primitive& primitive = graph_.primitives[position];
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return divides(*map);
  if (const auto* region = std::get_if<prim::Region>(&primitive))
    return row_dim(region->subject()) == 0 && divides(prim::Map{region->epilogue, region->stored});
  if (const auto* sum = std::get_if<prim::Reduce>(&primitive)) {
    return sum->reduction == prim::Reduction::kSum && sum->shape.size() == 2 &&
           sum->shape[0] == rows && sum->outputs.size() == 1 &&
           sum->outputs[0].shape() == sum->shape.with(0, 1) &&
           holder_of(sum->outputs[0]) == nullptr && divides(sum->formula);
  }
  const auto* gemm = std::get_if<prim::Matmul>(&primitive);
  if (gemm == nullptr || gemm->out.dim() != 2) return false;
  if (sums_over_rows(*gemm)) {
    // Adding up the chunks in 16 bits would round each of them.
    return is_cut_along(gemm->a, 1) && is_cut_along(gemm->b, 0) &&
           holder_of(gemm->out) == nullptr && !is_half(gemm->out.dtype()) && !gemm->bias.defined();
  }
  return is_cut_along(gemm->a, 0) && is_cut_along(gemm->out, 0) && holder_of(gemm->b) == nullptr;
}

bool LossChain::share_nothing_else(const std::set<size_t>& users) const {
  std::map<size_t, std::set<size_t>> users_of;
  std::set<size_t> written;
  for (size_t position : users) {
    for (const Use& use : graph_.uses(position)) {
      if (holder_of(use.tensor) != nullptr) continue;
      users_of[use.buffer].insert(position);
      if (use.writes()) written.insert(use.buffer);
    }
  }
  return std::ranges::all_of(written, [&](size_t buffer) { return users_of[buffer].size() == 1; });
}

std::vector<LossChain> gather_loss_chains(StepGraph& graph,
                                          const std::function<bool(const LossChain&)>& wanted) {
  std::vector<Group> groups;
  std::set<size_t> taken;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (!is_fused_loss(graph, position)) continue;
    const LossChain chain(graph, position);
    const auto is_taken = [&](size_t member) { return taken.contains(member); };
    if (chain.members.empty() || std::ranges::any_of(chain.members, is_taken) || !wanted(chain))
      continue;
    taken.insert(chain.members.begin(), chain.members.end());
    groups.push_back(chain.members);
  }
  std::vector<LossChain> chains;
  for (const Group& group : bring_together(graph, groups)) {
    const auto is_loss = [&](size_t member) { return is_fused_loss(graph, member); };
    chains.emplace_back(graph, *std::ranges::find_if(group, is_loss));
  }
  return chains;
}

}  // namespace mezzo::capturing
