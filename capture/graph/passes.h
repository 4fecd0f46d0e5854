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
/// Does work only once that is repeated on the same inputs, in a loop or close by, such as a cast.
void eliminate_common_subexpressions(StepGraph& graph);
/// Makes fused attention of two batched GEMMs with a scale, masks, a softmax and dropout between
/// them, and likewise of their gradients, if nothing else sees the scores or the weights.
void recognize_attention(StepGraph& graph);
/// Makes a cross-entropy of a log-softmax from which one class in each row is picked.
void recognize_losses(StepGraph& graph);
/// Lets the readers of a copy read its original, where they run as well on that.
void skip_copies(StepGraph& graph);
/// That, and then lets what is only made to be copied, stacked or cast be made in its target.
void choose_layouts(StepGraph& graph);
/// Picks or reorders the rows on the narrow side of a GEMM, in place of those on the wide side. So
/// logits that are sliced or stacked are made where the loss wants them, and likewise backwards.
void move_row_copies(StepGraph& graph);
/// Where only one row in each run of them is read, as a classifier reads the first token, does the
/// work before it for those rows alone, and likewise backwards, where the others have only zeros.
void narrow_to_used_rows(StepGraph& graph);
/// Makes one GEMM of the 16-bit layers on one input, and one of the terms of that input's gradient.
void merge_sibling_gemms(StepGraph& graph);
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
/// Likewise for a few maps that make the parts of a concatenation, as in a rotary embedding. Its
/// one reader becomes a map for each part.
void inline_parts(StepGraph& graph);
/// Gives a 16-bit GELU that is spelt out with `erf`, and its gradient, the formulas of the fused
/// one.
void recognize_gelus(StepGraph& graph);
/// Joins a map whose result must be stored with the next one that reads it, and maps that read the
/// same result of a GEMM, as the gradients of a gated activation do.
void merge_maps(StepGraph& graph);
/// Lets an average pool read zeros beyond its input, in place of a padded copy, and its backward
/// pass leave out the margins.
void fold_padding(StepGraph& graph);
/// Lets the gradient of a ReLU with dropout read what the dropout left, which is positive just
/// where both let a gradient through. No noise is then drawn again, and the ReLU's result is not
/// kept.
void read_dropped_relus(StepGraph& graph);
/// Lets a map work an operand out again from tensors that it or its readers load anyway, such as
/// the output of a norm and a ReLU from the norm's input. Inlining may then pay where it did not.
void recompute_operands(StepGraph& graph);
/// Draws a dropout's mask once and stores it, where its noise runs across memory and so is dear.
void store_masks(StepGraph& graph);
/// Makes the weight and bias gradients of narrow 16-bit layers in one pass over their many rows.
void batch_tall_gemms(StepGraph& graph);
/// Moves a reduction into the kernel that makes or reads its data, and a map of its totals with it.
void join_reductions(StepGraph& graph);
/// Moves a bias or the sum with an earlier gradient into the GEMM that it follows.
void fold_into_gemms(StepGraph& graph);
/// Scatters a few entries straight into the tensor to which they are then added, as an embedding's
/// gradient is to that of a tied output layer, in place of a table of zeros.
void fold_into_scatters(StepGraph& graph);
/// Makes one kernel of totals along rows and the maps on either side, as in a norm that is spelt
/// out, or a fused one with a residual sum and dropout. Sums over all the rows join it too.
void fuse_rows(StepGraph& graph);
/// Moves each cast to 8 bits into the map that makes its matrix, and both into the GEMM before.
void fuse_float8_casts(StepGraph& graph);
/// Never stores the many logits of a narrow 16-bit layer that only a cross-entropy reads: to work
/// them out again is quicker.
void fuse_linear_losses(StepGraph& graph);
/// Makes a map the epilogue of the GEMM, convolution, pool or loss whose result it reads, if the
/// backend takes that region. A GEMM's general epilogue waits for the second of these, as a map
/// gains more from any other kernel that can take it.
void form_regions(StepGraph& graph);
void form_last_regions(StepGraph& graph);
/// Makes a map the prologue of the pointwise convolution that reads its result.
void form_prologues(StepGraph& graph);
/// Leaves the rows that a loss ignores out of the layer before it, both ways, if the first batch
/// has many. Any other number of them still gives the right result.
void skip_ignored_rows(StepGraph& graph);
/// Runs a linear layer, its fused loss and its gradients on some rows at a time, so that large
/// logits never exist whole.
void chunk_logits(StepGraph& graph);
/// Makes one primitive of attention with a single query, written as a GEMM, a softmax and a
/// GEMM, and likewise of its gradient.
void fuse_single_queries(StepGraph& graph);
/// Makes one primitive of gathers, the maps of what they find and a scatter of the result, such as
/// a graph network's messages, which are then never stored.
void fuse_lookups(StepGraph& graph);
/// Launches runs of small, independent maps together.
void batch_maps(StepGraph& graph);
/// Makes a temporary that ends by being copied to lasting memory, as a gradient is to its bucket,
/// in that memory from the start.
void write_in_place(StepGraph& graph);
/// Moves the scaling of clipped gradients into the optimizer's update, which reads them anyway.
void fold_into_updates(StepGraph& graph);
/// Splits a list of maps whose operands are made at very different times, such as an optimizer's
/// update or a gradient's norm, so that most of it runs beside the backward pass.
void split_lists(StepGraph& graph);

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
    Pass{"recognize_attention", recognize_attention},
    Pass{"hoist_invariants", eliminate_common_subexpressions},
    Pass{"fold_padding", fold_padding},
    Pass{"recognize_losses", recognize_losses},
    Pass{"choose_layouts", skip_copies},
    Pass{"join_steps", join_steps},
    Pass{"merge_sums", merge_sums},
    Pass{"batch_repeats", batch_repeats},
    Pass{"choose_layouts", choose_layouts},
    Pass{"recognize_losses", recognize_losses},
    Pass{"choose_layouts", choose_layouts},
    Pass{"move_row_copies", move_row_copies},
    Pass{"narrow_to_used_rows", narrow_to_used_rows},
    Pass{"merge_sibling_gemms", merge_sibling_gemms},
    Pass{"choose_layouts", choose_layouts},
    Pass{"fold_into_products", fold_into_gemms},
    Pass{"fold_into_scatters", fold_into_scatters},
    Pass{"recompute_operands", read_dropped_relus},
    Pass{"inline_maps", inline_maps},
    Pass{"recompute_operands", recompute_operands},
    Pass{"inline_maps", inline_maps},
    Pass{"inline_maps", inline_parts},
    Pass{"recognize_gelus", recognize_gelus},
    Pass{"fuse_linear_losses", fuse_linear_losses},
    Pass{"form_regions", form_regions},
    Pass{"skip_ignored_rows", skip_ignored_rows},
    Pass{"chunk_logits", chunk_logits},
    Pass{"merge_maps", merge_maps},
    Pass{"store_masks", store_masks},
    Pass{"fuse_rows", fuse_rows},
    Pass{"fuse_float8_casts", fuse_float8_casts},
    Pass{"fuse_single_queries", fuse_single_queries},
    Pass{"batch_tall_products", batch_tall_gemms},
    Pass{"join_reductions", join_reductions},
    Pass{"form_regions", form_last_regions},
    Pass{"form_regions", form_prologues},
    Pass{"fuse_lookups", fuse_lookups},
    Pass{"batch_maps", batch_maps},
    Pass{"write_in_place", write_in_place},
    Pass{"fold_into_updates", fold_into_updates},
    Pass{"split_lists", split_lists},
};
// clang-format on

}  // namespace mezzo::capturing
