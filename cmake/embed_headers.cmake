# Writes OUTPUT, a C++ file in which FUNCTION gives the text of some headers for NVRTC to include:
# each of HEADERS, or with LIBRARY those of that folder which they include, directly or not.
file(WRITE ${OUTPUT}.part "")
set(pending ${HEADERS})
while(pending)
  list(POP_FRONT pending header)
  file(READ ${header} text)
  if(LIBRARY)
    string(REGEX MATCHALL "# *include +<[^>]+>" includes "${text}")
    foreach(line ${includes})
      string(REGEX REPLACE ".*<(.+)>" "\\1" name "${line}")
      if(EXISTS ${LIBRARY}/${name} AND NOT DEFINED seen_${name})
        set(seen_${name} TRUE)
        list(APPEND pending ${LIBRARY}/${name})
      endif()
    endforeach()
    cmake_path(RELATIVE_PATH header BASE_DIRECTORY ${LIBRARY} OUTPUT_VARIABLE name)
  else()
    cmake_path(GET header FILENAME name)
  endif()
  if(NOT name MATCHES "^\\.\\./")
    file(APPEND ${OUTPUT}.part "{\"${name}\", R\"mezzo(${text})mezzo\"},\n")
  endif()
endwhile()
file(READ ${OUTPUT}.part entries)
file(REMOVE ${OUTPUT}.part)
file(WRITE ${OUTPUT} "#include \"mezzo/cuda/jit/compiler.h\"
std::span<const mezzo::cuda::EmbeddedHeader> mezzo::cuda::${FUNCTION}() {
  static const EmbeddedHeader headers[] = {${entries}};
  return headers;
}
")
