#include "mezzo/capture/fusion/loss_chain.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/row_ranges.h"

namespace mezzo::capturing {
namespace {

/// Smaller chunks would leave the GEMMs of a narrow layer too little work for a launch.
constexpr int64_t kChunkBytes = 64 << 20;
/// Each chunk reads and writes the weight's gradient. With this many rows for each input feature,
/// that is a small part of its traffic.
constexpr int64_t kRowsPerFeature = 4, kRowMultiple = 128;

int64_t rows_of_chunk(const StepGraph& graph, const LossChain& chain) {
  const RowBuffer& logits = chain.buffers[0];
  const int64_t least = std::max(kChunkBytes / (logits.shape[1] * size_of(logits.dtype)),
                                 kRowsPerFeature * graph.as<prim::Matmul>(chain.layer)->a.size(-1));
  const int64_t chunks = std::max<int64_t>(chain.rows / std::max<int64_t>(least, 1), 1);
  return round_up(ceil_div(chain.rows, chunks), kRowMultiple);
}

/// Replaces the members with a run of them for each chunk.
void divide_into_chunks(StepGraph& graph, const LossChain& chain) {
  const int64_t chunk_rows = rows_of_chunk(graph, chain), chunks = ceil_div(chain.rows, chunk_rows);
  const Device device = graph.as<prim::Matmul>(chain.layer)->out.device();
  std::map<size_t, Tensor> partial_sums;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = chunk * chunk_rows, count = std::min(chunk_rows, chain.rows - first);
    Tensors stand_ins;
    for (const RowBuffer& whole : chain.buffers)
      stand_ins.push_back(graph.temporary(whole.shape.with(0, count), whole.dtype, device));
    const auto cut = [&](Tensor& x, int dim) {
      const RowBuffer* holder = chain.holder_of(x);
      x = holder == nullptr ? views::slice(x, dim, first, count)
                            : Tensor(stand_ins[holder - chain.buffers.data()].storage(), x.dtype(),
                                     {x.shape().with(dim, count), x.strides(), x.layout().offset});
    };
    for (const size_t member : chain.members) {
      Primitive part = graph.primitives[member];
      if (auto* sum = std::get_if<prim::Reduce>(&part)) {
        Tensor& partial = partial_sums[member];
        if (!partial.defined())
          partial = graph.temporary(sum->shape.with(0, chunks), sum->formula.compute, device);
        cut_rows(sum->formula, chain.rows, cut);
        sum->shape[0] = count;
        sum->outputs = {views::slice(partial, 0, chunk, 1)};
      } else if (auto* map = std::get_if<prim::Map>(&part)) {
        cut_rows(map->formula, chain.rows, cut);
        cut(map->outputs[0], 0);
      } else if (auto* region = std::get_if<prim::Region>(&part)) {
        *region = with_rows_cut(*region, cut);
      } else {
        auto& gemm = std::get<prim::Matmul>(part);
        const bool sums = chain.sums_over_rows(gemm);
        gemm = with_rows_cut(gemm, sums, cut);
        gemm.accumulate |= sums && chunk > 0;
      }
      graph.insert_before(chain.members[0], std::move(part));
    }
  }
  for (const size_t member : chain.members) {
    if (const auto partial = partial_sums.find(member); partial != partial_sums.end()) {
      const Tensors outputs = graph.as<prim::Reduce>(member)->outputs;
      graph.replace(member, prim::Reduce{prim::Reduction::kSum, value_of(partial->second),
                                         partial->second.shape(), outputs});
    } else {
      graph.remove(member);
    }
  }
}

}  // namespace

void chunk_logits(StepGraph& graph) {
  const auto is_large = [&](const LossChain& chain) {
    return rows_of_chunk(graph, chain) < chain.rows;
  };
  for (const LossChain& chain : gather_loss_chains(graph, is_large))
    divide_into_chunks(graph, chain);
}

}  // namespace mezzo::capturing
