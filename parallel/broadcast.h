#pragma once

#include "mezzo/io/value.h"
#include "mezzo/parallel/process_group.h"

/// Broadcasts of more than one tensor. Only the root's argument matters where one is returned.
namespace mezzo::parallel {

/// In place, and in few collectives.
void broadcast_each(ProcessGroup& group, const Tensors& tensors, int root,
                    const std::string& purpose);
std::string broadcast_text(ProcessGroup& group, const std::string& text, int root,
                           const std::string& purpose);
/// The result's tensors are on the CPU.
io::Value broadcast_value(ProcessGroup& group, const io::Value& value, int root,
                          const std::string& purpose);

}  // namespace mezzo::parallel
