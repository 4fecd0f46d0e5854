#include <set>

#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// Smaller chunks would leave the GEMMs of a narrow layer too little work for a launch.
constexpr int64_t kChunkBytes = 64 << 20;
/// Each chunk reads and writes the weight's gradient. With this many rows for each input feature,
/// that is a small part of its traffic.
constexpr int64_t kRowsPerFeature = 4, kRowMultiple = 128;

const prim::CrossEntropy* fused_loss_in(const Primitive& primitive) {
  const auto* region = std::get_if<prim::Region>(&primitive);
  return region != nullptr ? std::get_if<prim::CrossEntropy>(&region->anchor) : nullptr;
}

/// A large temporary matrix of which each row is made and used by itself.
struct RowBuffer {
  size_t buffer;
  Shape shape;

  /// The dimension of `x` that numbers the rows, if it is a block of whole columns.
  std::optional<int> row_dim(const Tensor& x) const {
    for (int dim = 0; dim < 2 && x.dim() == 2; ++dim) {
      if (x.size(dim) == shape[0] && x.stride(dim) == shape[1] &&
          (x.stride(1 - dim) == 1 || x.size(1 - dim) == 1) &&
          x.layout().offset + x.size(1 - dim) <= shape[1])
        return dim;
    }
    return std::nullopt;
  }
};

/// The work from a linear layer's input, through the loss, to that layer's gradients.
class LossChain {
 public:
  LossChain(StepGraph& graph, size_t position) : graph_(graph) {
    const prim::CrossEntropy& loss = *fused_loss_in(graph.primitives[position]);
    rows_ = loss.logits.size(0);
    std::set<size_t> users;
    for (const Tensor& x : {loss.logits, graph.as<prim::Region>(position)->stored[0]}) {
      const size_t buffer = graph.buffer_of(x);
      if (graph.buffers[buffer].kept) return;
      buffers_.push_back({buffer, {rows_, x.stride(0)}});
      dtypes_.push_back(x.dtype());
      users.insert(graph.readers(buffer).begin(), graph.readers(buffer).end());
      users.insert(graph.writers(buffer).begin(), graph.writers(buffer).end());
    }
    const std::vector<size_t>& makers = graph.writers(loss.logits);
    const auto* layer = makers.empty() ? nullptr : graph.as<prim::Matmul>(makers[0]);
    if (layer == nullptr) return;

    const int64_t least =
        std::max(kChunkBytes / (loss.logits.stride(0) * size_of(loss.logits.dtype())),
                 kRowsPerFeature * layer->a.size(-1));
    const int64_t chunks = rows_ / std::max<int64_t>(least, 1);
    if (chunks < 2) return;
    chunk_rows_ = round_up(ceil_div(rows_, chunks), kRowMultiple);
    const auto is_another_region = [&](size_t user) {
      return user != position && graph.as<prim::Region>(user) != nullptr;
    };
    if (chunk_rows_ < rows_ && std::ranges::none_of(users, is_another_region) &&
        std::ranges::all_of(
            users, [&](size_t user) { return divides(user); }) &&
        share_nothing_else(users))
      members.assign(users.begin(), users.end());
  }

  /// Empty if the work cannot be divided, or need not be.
  Group members;

  /// Replaces the members, which must follow each other, with a run of them for each chunk.
  void divide() {
    const size_t chunks = ceil_div(rows_, chunk_rows_);
    const Device device = graph_.buffers[buffers_[0].buffer].stand_in->device();
    std::map<size_t, Tensor> partial_sums;
    for (size_t chunk = 0; chunk < chunks; ++chunk) {
      first_ = static_cast<int64_t>(chunk) * chunk_rows_;
      count_ = std::min(chunk_rows_, rows_ - first_);
      parts_.clear();
      for (size_t i = 0; i < buffers_.size(); ++i)
        parts_.push_back(graph_.temporary(buffers_[i].shape.with(0, count_), dtypes_[i], device));
      for (size_t member : members) {
        Primitive part = graph_.primitives[member];
        if (auto* sum = std::get_if<prim::Reduce>(&part)) {
          Tensor& partial = partial_sums[member];
          if (!partial.defined())
            partial = graph_.temporary(sum->shape.with(0, static_cast<int64_t>(chunks)),
                                       sum->formula.compute, device);
          cut(sum->formula);
          sum->shape[0] = count_;
          sum->outputs = {views::slice(partial, 0, static_cast<int64_t>(chunk), 1)};
        } else {
          cut(part);
        }
        graph_.insert_before(members[0], std::move(part));
      }
    }
    for (size_t member : members) {
      if (const auto partial = partial_sums.find(member); partial != partial_sums.end()) {
        const Tensors outputs = std::get<prim::Reduce>(graph_.primitives[member]).outputs;
        graph_.replace(member, prim::Reduce{prim::Reduction::kSum, value_of(partial->second),
                                            partial->second.shape(), outputs});
      } else {
        graph_.remove(member);
      }
    }
  }

 private:
  const RowBuffer* holder_of(const Tensor& x) const {
    const auto found = std::ranges::find(buffers_, graph_.buffer_of(x), &RowBuffer::buffer);
    return found == buffers_.end() ? nullptr : &*found;
  }
  std::optional<int> row_dim(const Tensor& x) const {
    const RowBuffer* holder = holder_of(x);
    return holder != nullptr ? holder->row_dim(x) : std::nullopt;
  }
  /// Whether `x` can be cut along `dim`: it is another buffer, or has its rows there.
  bool is_cut_along(const Tensor& x, int dim) const {
    return holder_of(x) == nullptr || row_dim(x) == dim;
  }
  /// Whether the rows are what a GEMM sums over, as for a weight's gradient.
  bool sums_over_rows(const prim::Matmul& gemm) const {
    return row_dim(gemm.a) == 1 || row_dim(gemm.b) == 0;
  }

  bool divides(const Formula& formula) const {
    return std::ranges::all_of(formula.operands, [&](const Operand& read) {
      if (read.kind == Operand::Kind::kCoordinate) return read.scalar.to<int>() == 1;
      return read.is_tensor() ? is_cut_along(read.tensor, 0) : read.kind == Operand::Kind::kScalar;
    });
  }
  bool divides(const prim::Map& map) const {
    return map.outputs.size() == 1 && row_dim(map.outputs[0]) == 0 && divides(map.formula);
  }

  bool divides(size_t position) const {
    const Primitive& primitive = graph_.primitives[position];
    if (const auto* map = std::get_if<prim::Map>(&primitive)) return divides(*map);
    if (const auto* region = std::get_if<prim::Region>(&primitive))
      return row_dim(region->subject()) == 0 &&
             divides(prim::Map{region->epilogue, region->stored});
    if (const auto* sum = std::get_if<prim::Reduce>(&primitive)) {
      return sum->reduction == prim::Reduction::kSum && sum->shape.size() == 2 &&
             sum->shape[0] == rows_ && sum->outputs.size() == 1 &&
             sum->outputs[0].shape() == sum->shape.with(0, 1) &&
             holder_of(sum->outputs[0]) == nullptr && divides(sum->formula);
    }
    const auto* gemm = std::get_if<prim::Matmul>(&primitive);
    if (gemm == nullptr || gemm->out.dim() != 2) return false;
    if (sums_over_rows(*gemm)) {
      // Adding up the chunks in 16 bits would round each of them.
      return is_cut_along(gemm->a, 1) && is_cut_along(gemm->b, 0) &&
             holder_of(gemm->out) == nullptr && !is_half(gemm->out.dtype()) &&
             !gemm->bias.defined();
    }
    return is_cut_along(gemm->a, 0) && is_cut_along(gemm->out, 0) && holder_of(gemm->b) == nullptr;
  }

  /// Whether no member uses what another writes, but for the two buffers.
  bool share_nothing_else(const std::set<size_t>& users) const {
    std::map<size_t, std::set<size_t>> users_of;
    std::set<size_t> written;
    for (size_t position : users) {
      for (const Use& use : graph_.uses(position)) {
        if (holder_of(use.tensor) != nullptr) continue;
        users_of[use.buffer].insert(position);
        if (use.writes()) written.insert(use.buffer);
      }
    }
    return std::ranges::all_of(written,
                               [&](size_t buffer) { return users_of[buffer].size() == 1; });
  }

  void cut(Tensor& x, int dim) const {
    const RowBuffer* holder = holder_of(x);
    x = holder == nullptr ? views::slice(x, dim, first_, count_)
                          : Tensor(parts_[holder - buffers_.data()].storage(), x.dtype(),
                                   {x.shape().with(dim, count_), x.strides(), x.layout().offset});
  }
  void cut(Formula& formula) const {
    for (Operand& read : formula.operands) {
      if (read.is_tensor() && read.tensor.dim() == 2 && read.tensor.size(0) == rows_)
        cut(read.tensor, 0);
    }
  }
  void cut(prim::Map& map) const {
    cut(map.formula);
    cut(map.outputs[0], 0);
  }
  void cut(Primitive& primitive) const {
    if (auto* map = std::get_if<prim::Map>(&primitive)) return cut(*map);
    if (auto* region = std::get_if<prim::Region>(&primitive)) {
      auto& loss = std::get<prim::CrossEntropy>(region->anchor);
      for (Tensor* x : {&loss.logits, &loss.targets, &loss.losses, &loss.peaks, &loss.log_sums,
                        &loss.spreads, region->stored.data()}) {
        if (x->defined()) cut(*x, 0);
      }
      return cut(region->epilogue);
    }
    auto& gemm = std::get<prim::Matmul>(primitive);
    if (sums_over_rows(gemm)) {
      cut(gemm.a, 1);
      cut(gemm.b, 0);
      gemm.accumulate |= first_ > 0;
    } else {
      cut(gemm.a, 0);
      cut(gemm.out, 0);
    }
  }

  StepGraph& graph_;
  /// The logits, and their gradient.
  std::vector<RowBuffer> buffers_;
  std::vector<DType> dtypes_;
  int64_t rows_ = 0, chunk_rows_ = 0;
  /// The chunk that is being cut, and its stand-ins for `buffers_`.
  int64_t first_ = 0, count_ = 0;
  Tensors parts_;
};

}  // namespace

void chunk_logits(StepGraph& graph) {
  std::vector<Group> chains;
  std::set<size_t> taken;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (fused_loss_in(graph.primitives[position]) == nullptr) continue;
    const Group members = LossChain(graph, position).members;
    if (members.empty() ||
        std::ranges::any_of(members, [&](size_t member) { return taken.contains(member); }))
      continue;
    taken.insert(members.begin(), members.end());
    chains.push_back(members);
  }
  for (const Group& chain : bring_together(graph, chains)) {
    LossChain(graph, *std::ranges::find_if(chain,
                                           [&](size_t member) {
                                             return fused_loss_in(graph.primitives[member]) !=
                                                    nullptr;
                                           }))
        .divide();
  }
}

}  // namespace mezzo::capturing
