# A C++ module for Python. With Mezzo and pybind11 installed, in this folder:
#
#     cmake -B build && cmake --build build && PYTHONPATH=build python train.py
cmake_minimum_required(VERSION 3.24)
project(highway LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import mezzo, pybind11; print(mezzo.utils.cmake_prefix_path, pybind11.get_cmake_dir(), sep=';')"
  OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(APPEND CMAKE_PREFIX_PATH ${packages})
find_package(pybind11 3 CONFIG REQUIRED)
find_package(mezzo REQUIRED)

mezzo_add_extension(highway highway.cpp)
