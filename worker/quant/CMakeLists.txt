# Headers only. all_grids.h includes every file in grids/, so a new grid needs no line here.
file(GLOB grid_headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" grids/*.h)
list(TRANSFORM grid_headers REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN grid_headers "" grid_includes)
set(generated "${CMAKE_CURRENT_BINARY_DIR}/include")
file(CONFIGURE OUTPUT "${generated}/worker/quant/all_grids.h" CONTENT "#pragma once\n${grid_includes}")

add_library(kvlab_quant INTERFACE)
target_include_directories(kvlab_quant INTERFACE "${generated}")
target_link_libraries(kvlab_quant INTERFACE kvlab_common)
