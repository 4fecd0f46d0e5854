#pragma once

#include "mezzo/cuda/jit/formula_kernel.h"

/// Work between tensors whose memory runs along different dimensions. Element by element, one side
/// would use a few bytes of each sector that it moves; so tiles are turned in shared memory.
namespace mezzo::cuda {

/// False, with nothing done, if the map's operands run as its outputs do, or it is too small.
bool run_in_tiles(Launcher& gpu, const FormulaKernel& kernel);

/// Runs maps whose outputs are narrow neighbouring columns of one matrix, as those of a stack along
/// the last dimension are. False, with nothing done, for any others.
bool run_interleaved(Launcher& gpu, std::span<const prim::Map> maps);

/// For reductions: replaces each large operand that runs across `model` by a copy that runs along
/// it. An operand of several formulas is copied once.
void lay_out_like(Launcher& gpu, const Tensor& model, std::span<Formula* const> formulas);
bool runs_across(const Operand& operand, const Tensor& model);
/// Uninitialised and dense, with its dimensions in the order of `model`'s.
Tensor empty_along(const Tensor& model, DType dtype);

}  // namespace mezzo::cuda
