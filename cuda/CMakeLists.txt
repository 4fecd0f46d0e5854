# nvcc only marks where the toolkit is: NVRTC compiles every kernel at run time, for the GPU at hand.
find_program(MEZZO_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin)
if(NOT MEZZO_NVCC)
  return()
endif()
file(REAL_PATH ${MEZZO_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)

add_library(mezzo_nvidia INTERFACE)
foreach(header cuda_runtime_api.h cudnn.h)
  find_path(MEZZO_INCLUDE_${header} ${header} HINTS ${toolkit}/include REQUIRED)
  target_include_directories(mezzo_nvidia SYSTEM INTERFACE ${MEZZO_INCLUDE_${header}})
endforeach()
# Never libcuda: these all load on a machine without a driver.
foreach(library cudart nvrtc cublasLt cudnn)
  find_library(MEZZO_LIBRARY_${library} ${library} HINTS ${toolkit}/lib64 ${toolkit}/lib REQUIRED)
  target_link_libraries(mezzo_nvidia INTERFACE ${MEZZO_LIBRARY_${library}})
endforeach()

# Kernels include each other by file name alone, so names must differ from folder to folder.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.cuh)
list(APPEND headers ${CMAKE_CURRENT_SOURCE_DIR}/jit/fault.h ${PROJECT_SOURCE_DIR}/core/float8.h
  ${PROJECT_SOURCE_DIR}/core/philox.h)
list(APPEND headers ${PROJECT_SOURCE_DIR}/core/float8_scale.h)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake)
function(mezzo_embed name headers library)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  add_custom_command(OUTPUT ${output} DEPENDS ${headers} ${embed} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DLIBRARY=${library} -DFUNCTION=${name}
      -DOUTPUT=${output} -P ${embed})
  set(embedded ${embedded} ${output} PARENT_SCOPE)
endfunction()
mezzo_embed(embedded_headers "${headers}" "")
find_path(MEZZO_INCLUDE_CUB cub/version.cuh HINTS ${toolkit}/include PATH_SUFFIXES cccl REQUIRED)
mezzo_embed(embedded_cub ${CMAKE_CURRENT_SOURCE_DIR}/ordering/cub.cuh ${MEZZO_INCLUDE_CUB})

mezzo_sources(sources cuda)
# These need libraries that training on one GPU does not, and are built apart.
list(FILTER sources EXCLUDE REGEX "/cuda/(collectives|tracing)/")
add_library(mezzo_cuda SHARED ${sources} ${embedded})
target_link_libraries(mezzo_cuda PUBLIC mezzo mezzo_nvidia)
target_link_options(mezzo_cuda PRIVATE LINKER:--no-undefined)
mezzo_precompile(mezzo_cuda)
mezzo_compile_together(mezzo_cuda)
