# Writes OUTPUT, a C++ file that holds the text of each of HEADERS for NVRTC to include.
set(entries "")
foreach(header ${HEADERS})
  file(READ ${header} text)
  cmake_path(GET header FILENAME name)
  string(APPEND entries "{\"${name}\", R\"mezzo(${text})mezzo\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"mezzo/cuda/jit/compiler.h\"
std::span<const mezzo::cuda::EmbeddedHeader> mezzo::cuda::embedded_headers() {
  static const EmbeddedHeader headers[] = {${entries}};
  return headers;
}
")
