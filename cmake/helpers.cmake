# Headers sit beside their sources, and are included as mezzo/<folder>/<header>.
function(mezzo_link_headers)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/mezzo)
  foreach(folder ${ARGN})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/mezzo/${folder}
         SYMBOLIC)
  endforeach()
endfunction()

# Sets `result` to the .cpp files in and below the given folders.
function(mezzo_sources result)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Parsing the standard library is most of the time that a short file takes to compile.
function(mezzo_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <functional>
    <map> <memory> <mutex> <optional> <set> <span> <sstream> <string> <unordered_map> <variant>
    <vector> ${ARGN})
endfunction()

# Files of one folder instantiate the same templates, so each folder becomes one translation unit.
function(mezzo_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MEZZO_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
