#pragma once

namespace mezzo {

/// The address of `symbol` in one of Mezzo's own optional libraries, such as "libmezzo_cuda.so",
/// which lie beside this one. Null if the build has no such library; raises if it cannot be loaded.
void* find_in_plugin(const char* library, const char* symbol);

}  // namespace mezzo
