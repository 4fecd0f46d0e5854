#pragma once

#include "mezzo/nn/module.h"

namespace mezzo::nn {

/// Submodules that are named by their positions. Walk its `members()` in each call, and keep no
/// handle to one, since Python can add, remove and reorder them.
class ModuleList : public Module {
 public:
  template <class M, class... Arguments>
  ModuleList& append(Arguments&&... arguments) {
    add<M>(std::to_string(members().size()), std::forward<Arguments>(arguments)...);
    return *this;
  }
};

}  // namespace mezzo::nn
