kvlab_library(kvlab_backend
  SOURCES backend.cc host_backend.cc host_memory.cc owned_matrix.cc profiler.cc
  PUBLIC kvlab_quant)

kvlab_library(kvlab_reference_backend OPTIMIZED
  SOURCES reference/reference_backend.cc
  PUBLIC kvlab_backend)

kvlab_library(kvlab_cpu_backend OPTIMIZED
  SOURCES
    cpu/attention.cc cpu/cpu_backend.cc cpu/delta_rule.cc cpu/gemm.cc cpu/measurements.cc
    cpu/quantizers.cc cpu/received.cc cpu/simd.cc cpu/simd_quantizers.cc
  PUBLIC kvlab_backend
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# The vector loops assume a width known at compile time, and SSSE3 gains nothing on SSE4.
target_compile_definitions(kvlab_cpu_backend PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# Holds any backend to the reference backend, in the tests and on a rig.
kvlab_library(kvlab_self_check
  SOURCES
    check/attention_cases.cc check/received_cases.cc
    check/element_cases.cc check/mixer_cases.cc check/quantizer_cases.cc check/self_check.cc
    check/delta_net_cases.cc check/grouping_cases.cc check/ledger_tie_cases.cc check/trial.cc
  PUBLIC kvlab_backend
  PRIVATE kvlab_reference_backend)

add_subdirectory(cuda)
