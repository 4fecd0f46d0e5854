#pragma once

#include <string>
#include <vector>

namespace mezzo {

/// One of the libraries that a plugin links to.
struct LibraryVersion {
  std::string name;
  /// Dotted versions: of the headers that Mezzo was compiled with, and of the file in use.
  std::string built, loaded;
  std::string path;
};

/// What a plugin exports as `mezzo_library_versions`. It needs no GPU.
using ListLibraries = void(std::vector<LibraryVersion>& libraries);

}  // namespace mezzo
