# Part of Mezzo's own build, and also a project of its own, against an installed Mezzo:
#
#     cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.24)
project(mezzo_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(mezzo REQUIRED)
endif()

foreach(name custom_kernel custom_op new_model serve_gpt train_gpt train_lstm train_ranks)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE mezzo::mezzo)
endforeach()
