# Eigen comes from the system, or from its PyPI package when pip drives the build.
set(eigen_hints ${CMAKE_PREFIX_PATH})
list(TRANSFORM eigen_hints APPEND /cmeel.prefix)
find_package(Eigen3 3.4 REQUIRED NO_MODULE HINTS ${eigen_hints})
find_package(Threads REQUIRED)

mezzo_sources(sources cpu)
list(FILTER sources EXCLUDE REGEX "/cpu/collectives/") # Built apart, with the library that it needs.
add_library(mezzo_cpu OBJECT ${sources})
target_include_directories(mezzo_cpu PRIVATE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(mezzo_cpu PRIVATE Eigen3::Eigen Threads::Threads)
target_compile_definitions(mezzo_cpu PRIVATE EIGEN_DONT_PARALLELIZE)
target_compile_options(mezzo_cpu PRIVATE $<$<CONFIG:Release>:-O3> -fno-math-errno -fno-trapping-math)

if(MEZZO_AVX2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The backend itself must run anywhere, to say so if the kernels cannot.
  list(FILTER sources EXCLUDE REGEX "/(backend|allocator|threads).cpp$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  target_compile_definitions(mezzo_cpu PRIVATE MEZZO_CPU_NEEDS_AVX2)
endif()
