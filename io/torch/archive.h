#pragma once

#include "mezzo/io/checkpoint.h"

/// The files of `torch.save`: zip archives, and the runs of pickles from before PyTorch 1.6.
namespace mezzo::io::torch {

/// Nothing, with the source at its start again, if the file is of another kind.
std::optional<Value> try_load(const Source& source, const Placement& place,
                              const RoleRestorer& restore_role);

/// Writes a zip archive that `torch.load` reads with `weights_only=True`. `value` must be one that
/// `encode_structure` takes.
void save(const Value& value, const Sink& sink, const SaveOptions& options);

}  // namespace mezzo::io::torch
