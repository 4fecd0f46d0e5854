find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_hint
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 3 CONFIG REQUIRED HINTS ${pybind11_hint})

mezzo_sources(sources python/bindings)
pybind11_add_module(_C NO_EXTRAS ${sources})
target_link_libraries(_C PRIVATE mezzo)
# Bindings are glue, and the slowest files to optimise.
target_compile_options(_C PRIVATE $<$<CONFIG:Release>:-O1>)
mezzo_precompile(_C <pybind11/pybind11.h> <pybind11/stl.h>)
mezzo_compile_together(_C)

# The build tree holds a whole package, of links, so PYTHONPATH=<build>/package runs it in place.
set(package ${PROJECT_BINARY_DIR}/package/mezzo)
file(GLOB links ${package}/*.py)
file(REMOVE ${links} ${package}/py.typed) # A file may have been renamed.
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/mezzo mezzo/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/mezzo/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS mezzo/*.py)
set(write_stubs ${PROJECT_SOURCE_DIR}/tools/write_stubs.py)
add_custom_command(OUTPUT ${package}/_C/__init__.pyi DEPENDS _C ${python_sources} ${write_stubs} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${package}/..
          ${Python_EXECUTABLE} ${write_stubs})
add_custom_target(stubs ALL DEPENDS ${package}/_C/__init__.pyi)

set_target_properties(_C PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _C LIBRARY DESTINATION mezzo COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${package}/_C DESTINATION mezzo COMPONENT python EXCLUDE_FROM_ALL)
