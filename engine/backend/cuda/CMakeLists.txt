if(NOT KVLAB_HAS_CUDA)
  kvlab_library(kvlab_cuda_backend SOURCES no_cuda.cc PUBLIC kvlab_backend)
  return()
endif()

# Replaces the list of sources in the variable `name` by one generated file that includes them all.
# This is done by hand because CMake's unity builds do not cover CUDA.
function(kvlab_join_kernels name)
  if(KVLAB_UNITY)
    list(TRANSFORM ${name} REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
    list(JOIN includes "" includes)
    file(CONFIGURE OUTPUT ${name}.cu CONTENT "${includes}")
    set(${name} "${CMAKE_CURRENT_BINARY_DIR}/${name}.cu" PARENT_SCOPE)
  endif()
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
file(GLOB quantizers quantizer*.cu)
list(REMOVE_ITEM kernels ${quantizers})
kvlab_join_kernels(kernels)
kvlab_join_kernels(quantizers)
# Fused multiply-adds would make the quantizers round differently from those on the CPU.
set_source_files_properties(${quantizers} PROPERTIES COMPILE_OPTIONS -fmad=false)

kvlab_library(kvlab_cuda_backend
  SOURCES . ${kernels} ${quantizers} EXCEPT no_cuda.cc
  PUBLIC kvlab_backend
  PRIVATE CUDA::cudart_static OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
