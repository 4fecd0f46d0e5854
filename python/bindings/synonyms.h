#pragma once

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// Lets the functions and methods of these names take NumPy's `axis` and `keepdims`, as PyTorch's
/// do. Call it once they are bound.
void accept_numpy_keywords(Scopes& scopes, std::initializer_list<const char*> names);

/// Gives a function, its method and its in-place method, as far as they exist, another name.
void add_synonym(Scopes& scopes, const std::string& synonym, const std::string& name);

}  // namespace mezzo::python
