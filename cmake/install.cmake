# Two layouts: the C++ SDK, which `cmake --install` writes, and the Python package, which carries
# the SDK too, so that a user's extension links against the very library that the package loads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(plugins mezzo_cuda mezzo_tracing mezzo_nccl mezzo_gloo)
foreach(plugin ${plugins})
  if(NOT TARGET ${plugin})
    list(REMOVE_ITEM plugins ${plugin})
  endif()
endforeach()

# NVIDIA's own Python packages come first, and then wherever the build found its libraries.
set(nvidia $ORIGIN/../nvidia)
set_target_properties(mezzo ${plugins} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
  INSTALL_RPATH "$ORIGIN;${nvidia}/cu13/lib;${nvidia}/cudnn/lib;${nvidia}/nccl/lib")

write_basic_package_version_file(${PROJECT_BINARY_DIR}/mezzo-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)

function(mezzo_install component libraries headers packages)
  set(part COMPONENT ${component} ${ARGN})
  install(TARGETS mezzo EXPORT ${component} LIBRARY DESTINATION ${libraries} ${part}
          INCLUDES DESTINATION ${headers})
  if(plugins)
    install(TARGETS ${plugins} LIBRARY DESTINATION ${libraries} ${part})
  endif()
  install(DIRECTORY ${MEZZO_FOLDERS} DESTINATION ${headers}/mezzo ${part}
          FILES_MATCHING PATTERN *.h)
  install(FILES mezzo.h DESTINATION ${headers}/mezzo ${part})
  install(EXPORT ${component} FILE mezzo-targets.cmake NAMESPACE mezzo::
          DESTINATION ${packages}/mezzo ${part})
  install(FILES cmake/mezzo-config.cmake ${PROJECT_BINARY_DIR}/mezzo-config-version.cmake
          DESTINATION ${packages}/mezzo ${part})
endfunction()

mezzo_install(sdk ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_LIBDIR}/cmake)

if(MEZZO_PYTHON)
  mezzo_install(python mezzo mezzo/include mezzo/cmake EXCLUDE_FROM_ALL)
  set(bindings bindings.h casters.cpp casters.h device_object.h module_class.cpp module_class.h)
  list(TRANSFORM bindings PREPEND python/bindings/)
  install(FILES ${bindings} DESTINATION mezzo/include/mezzo/python/bindings
          COMPONENT python EXCLUDE_FROM_ALL)
endif()
