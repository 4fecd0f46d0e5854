include(${CMAKE_CURRENT_LIST_DIR}/mezzo-targets.cmake)

# mezzo_add_extension(NAME SOURCE...): a Python module whose tensors and modules are Mezzo's own.
function(mezzo_add_extension name)
  get_target_property(headers mezzo::mezzo INTERFACE_INCLUDE_DIRECTORIES)
  set(bindings ${headers}/mezzo/python/bindings)
  if(NOT EXISTS ${bindings})
    message(FATAL_ERROR "mezzo_add_extension needs the Mezzo of the Python package: "
                        "put mezzo.utils.cmake_prefix_path in CMAKE_PREFIX_PATH")
  endif()
  pybind11_add_module(${name} NO_EXTRAS ${ARGN} ${bindings}/casters.cpp ${bindings}/module_class.cpp)
  target_link_libraries(${name} PRIVATE mezzo::mezzo)
endfunction()
