#pragma once

#include "mezzo/capture/graph/step_graph.h"

/// Rewrites of a recorded step. None changes a stored value, though a sum may be taken in another
/// order, and what is no longer stored may not be rounded.
namespace mezzo::capturing {

/// Drops work whose results nothing reads.
void remove_dead_code(StepGraph& graph);
/// Gives each map that overwrites a whole temporary a buffer of its own, so that in-place work
/// fuses like any other. The memory plan puts what is left in place again.
void rename_writes(StepGraph& graph);
/// Does work only once that a loop repeats on the same inputs, such as casting what it attends to.
void eliminate_common_subexpressions(StepGraph& graph);
/// Makes one call of a recurrent stack that is called step by step on inputs known in advance.
void join_steps(StepGraph& graph);
/// Makes the alike terms of a long sum in one go. So a weight that is used at every time step gets
/// one gradient GEMM for all the steps, and likewise a bias, an embedding or an attended memory.
void merge_sums(StepGraph& graph);
/// Runs a loop's work for all its steps at once, wherever one step does not need the one before.
void batch_repeats(StepGraph& graph);
/// Moves a map into all the maps and reductions that read it, so that its result is never stored.
/// With several readers, that recomputes it, where it reads no more memory than its result takes.
void inline_maps(StepGraph& graph);
/// Joins a map whose result must be stored with the next one that reads it.
void merge_maps(StepGraph& graph);
/// Lets an average pool read zeros beyond its input, in place of a padded copy, and its backward
/// pass leave out the margins.
void fold_padding(StepGraph& graph);
/// Lets a map work an operand out again from tensors that it or its readers load anyway, such as
/// the output of a norm and a ReLU from the norm's input. Inlining may then pay where it did not.
void recompute_operands(StepGraph& graph);
/// Makes the weight and bias gradients of narrow 16-bit layers in one pass over their many rows.
void batch_tall_gemms(StepGraph& graph);
/// Moves a reduction into the kernel that makes or reads its data, and a map of its totals with it.
void join_reductions(StepGraph& graph);
/// Moves a bias, a ReLU or the sum with an earlier gradient into the GEMM that it follows.
void fold_into_gemms(StepGraph& graph);
/// Scatters a few entries straight into the tensor to which they are then added, as an embedding's
/// gradient is to that of a tied output layer, in place of a table of zeros.
void fold_into_scatters(StepGraph& graph);
/// Moves the maps on either side of a softmax or a layer norm into it, such as a residual sum and
/// dropout, and the sums over its rows that give a bias's gradient.
void fuse_rows(StepGraph& graph);
/// Never stores the many logits of a narrow 16-bit layer that only a cross-entropy reads: to work
/// them out again is quicker.
void fuse_linear_losses(StepGraph& graph);
/// Works out the gradient of a cross-entropy along with it, where that does not depend on the loss.
void fuse_losses(StepGraph& graph);
/// Runs a linear layer, its fused loss and its gradients on some rows at a time, so that large
/// logits never exist whole.
void chunk_logits(StepGraph& graph);
/// Makes the one map that reads a convolution its epilogue, where that saves a pass over memory.
void fold_into_convolutions(StepGraph& graph);
/// Likewise for an average over short windows of stride 1.
void fold_into_pools(StepGraph& graph);
/// Makes one primitive of attention with a single query, written as a GEMM, a softmax and a
/// GEMM, and likewise of its gradient.
void fuse_single_queries(StepGraph& graph);
/// Joins a large 16-bit GEMM with the map that reads it, such as a GELU, or its gradient with
/// the sums that give a bias's.
void map_gemms(StepGraph& graph);
/// Launches runs of small, independent maps together.
void batch_maps(StepGraph& graph);
/// Makes a temporary that ends by being copied to lasting memory, as a gradient is to its bucket,
/// in that memory from the start.
void write_in_place(StepGraph& graph);
/// Moves the scaling of clipped gradients into the optimizer's update, which reads them anyway.
void fold_into_updates(StepGraph& graph);

struct Pass {
  const char* name;
  void (*run)(StepGraph&);
};

/// In order. Some run twice, as others clear their way.
// clang-format off
inline constexpr std::array kPasses = {
    Pass{"dead_code", remove_dead_code},
    Pass{"rename_writes", rename_writes},
    Pass{"dead_code", remove_dead_code},
    Pass{"hoist_invariants", eliminate_common_subexpressions},
    Pass{"fold_padding", fold_padding},
    Pass{"join_steps", join_steps},
    Pass{"merge_sums", merge_sums},
    Pass{"batch_repeats", batch_repeats},
    Pass{"fold_into_products", fold_into_gemms},
    Pass{"fold_into_scatters", fold_into_scatters},
    Pass{"inline_maps", inline_maps},
    Pass{"recompute_operands", recompute_operands},
    Pass{"inline_maps", inline_maps},
    Pass{"fuse_linear_losses", fuse_linear_losses},
    Pass{"fuse_losses", fuse_losses},
    Pass{"chunk_logits", chunk_logits},
    Pass{"fold_into_convolutions", fold_into_convolutions},
    Pass{"fold_into_pools", fold_into_pools},
    Pass{"merge_maps", merge_maps},
    Pass{"fuse_rows", fuse_rows},
    Pass{"fuse_single_queries", fuse_single_queries},
    Pass{"batch_tall_products", batch_tall_gemms},
    Pass{"join_reductions", join_reductions},
    Pass{"map_products", map_gemms},
    Pass{"batch_maps", batch_maps},
    Pass{"write_in_place", write_in_place},
    Pass{"fold_into_updates", fold_into_updates},
};
// clang-format on

}  // namespace mezzo::capturing
