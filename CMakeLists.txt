cmake_minimum_required(VERSION 3.24)
project(mezzo VERSION 0.1.0 LANGUAGES CXX)

option(MEZZO_CUDA "Build the CUDA backend, if nvcc is found" ON)
option(MEZZO_PYTHON "Build the Python package" ON)
option(MEZZO_TESTS "Build the C++ tests" OFF)
option(MEZZO_EXAMPLES "Build the C++ examples" ${MEZZO_TESTS})
option(MEZZO_AVX2 "On x86-64, use AVX2 and FMA in the CPU kernels" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only cpu/ has loops that gain from more, and it asks for itself.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

include(cmake/helpers.cmake)

set(MEZZO_FOLDERS core capture io autograd amp ops nn optim models)
mezzo_link_headers(${MEZZO_FOLDERS} cpu cuda python tests)

add_subdirectory(cpu)

mezzo_sources(sources ${MEZZO_FOLDERS})
add_library(mezzo SHARED ${sources})
add_library(mezzo::mezzo ALIAS mezzo)
target_include_directories(mezzo PUBLIC ${PROJECT_BINARY_DIR}/include)
target_link_libraries(mezzo PRIVATE mezzo_cpu ${CMAKE_DL_LIBS})
target_link_options(mezzo PRIVATE LINKER:--no-undefined)
mezzo_precompile(mezzo)

# nlohmann/json comes from the system, or from its PyPI package when pip drives the build.
find_path(MEZZO_JSON_INCLUDE nlohmann/json.hpp REQUIRED HINTS ${CMAKE_PREFIX_PATH}
          PATH_SUFFIXES nlohmann_json/include)
target_include_directories(mezzo SYSTEM PRIVATE ${MEZZO_JSON_INCLUDE})

if(MEZZO_CUDA)
  add_subdirectory(cuda)
endif()
if(NOT TARGET mezzo_cuda)
  message(NOTICE "Mezzo: nvcc was not found or MEZZO_CUDA is off, so this build is CPU-only")
endif()
if(MEZZO_PYTHON)
  add_subdirectory(python)
endif()
if(MEZZO_EXAMPLES)
  add_subdirectory(examples)
endif()
if(MEZZO_TESTS)
  add_subdirectory(tests)
endif()
