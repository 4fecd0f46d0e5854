find_package(GTest REQUIRED)

mezzo_sources(sources tests)
if(NOT TARGET mezzo_cuda)
  list(FILTER sources EXCLUDE REGEX "/tests/cuda/")
endif()
add_executable(mezzo_tests ${sources})
target_link_libraries(mezzo_tests PRIVATE mezzo GTest::gtest_main $<TARGET_NAME_IF_EXISTS:mezzo_cuda>)
# Tests spend their time in the library, and optimising them would only slow the build.
target_compile_options(mezzo_tests PRIVATE -O0)
mezzo_precompile(mezzo_tests <gtest/gtest.h>)
mezzo_compile_together(mezzo_tests)
