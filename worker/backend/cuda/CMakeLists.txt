file(GLOB kernels CONFIGURE_DEPENDS *.cu)
set(sources
  context.cc cuda_backend.cc cudnn_attention.cc cudnn_library.cc matmul.cc open_device.cc
  uploader.cc)
list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
# The tests compile the same files for the CPU.
set_property(GLOBAL PROPERTY KVLAB_CUDA_SOURCES ${sources} ${kernels})

if(NOT KVLAB_HAS_CUDA)
  kvlab_library(kvlab_cuda_backend SOURCES no_cuda.cc PUBLIC kvlab_backend)
  return()
endif()

kvlab_library(kvlab_cuda_backend
  SOURCES ${sources} ${kernels}
  PUBLIC kvlab_backend
  PRIVATE CUDA::cublas CUDA::cudart_static OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# A fused multiply-add rounds once where the quantizers' definition rounds twice.
list(FILTER kernels INCLUDE REGEX "/quantizer[^/]*$")
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -fmad=false)
