include(GoogleTest)

# Sets `result` to the given files, and to the .cc files that are directly in the given folders.
function(kvlab_sources result)
  set(sources "")
  foreach(entry IN LISTS ARGN)
    get_filename_component(entry "${entry}" ABSOLUTE)
    if(IS_DIRECTORY "${entry}")
      file(GLOB entry CONFIGURE_DEPENDS "${entry}/*.cc")
    endif()
    list(APPEND sources ${entry})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# kvlab_library(NAME [OPTIMIZED] [OBJECT] SOURCES files and folders [EXCEPT files]
#               [PUBLIC libraries] [PRIVATE libraries])
# Headers are included by their path from the project's root. OPTIMIZED marks hot numerical code.
function(kvlab_library name)
  cmake_parse_arguments(ARG "OPTIMIZED;OBJECT" "" "SOURCES;EXCEPT;PUBLIC;PRIVATE" ${ARGN})
  kvlab_sources(sources ${ARG_SOURCES})
  kvlab_sources(left_out ${ARG_EXCEPT})
  list(REMOVE_ITEM sources "" ${left_out})
  if(ARG_OBJECT)
    add_library(${name} OBJECT ${sources})
  else()
    add_library(${name} STATIC ${sources})
  endif()
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  if(ARG_OPTIMIZED)
    target_compile_options(${name} PRIVATE
      "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O3;-fno-math-errno;-fno-trapping-math>")
  endif()
endfunction()

# kvlab_embed(TARGET HEADER [NAMED] FILE...)
# Embeds text files in TARGET. It writes HEADER, which is to be included in an initializer list.
# Each file becomes a string literal or, with NAMED, the pair {"name without extension", literal}.
function(kvlab_embed target header)
  cmake_parse_arguments(ARG "NAMED" "" "" ${ARGN})
  set(rows "")
  foreach(file IN LISTS ARG_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH file)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    file(READ "${file}" text)
    set(row "R\"embedded(${text})embedded\"")
    if(ARG_NAMED)
      cmake_path(GET file STEM LAST_ONLY name)
      set(row "{\"${name}\", ${row}}")
    endif()
    string(APPEND rows "${row},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${header}" CONTENT "@rows@" @ONLY)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

# Links the program NAME from the OBJECT library MAIN, the engine and a CUDA backend. The backend is
# a parameter so that tests can link the same program with an emulated GPU.
function(kvlab_engine_program name main cuda_backend)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${main} kvlab_engine ${cuda_backend})
endfunction()

# kvlab_test(NAME SOURCES ... LIBRARIES ... [LABEL label] [BATCH suite])
# Builds a GoogleTest program in build/tests/. Each test runs in a process of its own, except that
# the tests of the BATCH suite, which are many and short, are divided among four processes.
function(kvlab_test name)
  cmake_parse_arguments(ARG "" "LABEL;BATCH" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT ARG_LABEL)
    set(ARG_LABEL unit)
  endif()
  kvlab_sources(sources ${ARG_SOURCES})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # Optimising a test takes longer than running it.
  target_compile_definitions(${name} PRIVATE
    KVLAB_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KVLAB_BIN_DIR="${PROJECT_BINARY_DIR}/bin")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    TEST_FILTER "-${ARG_BATCH}/*" TEST_PREFIX "${name}." PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 900)
  if(ARG_BATCH)
    foreach(shard RANGE 3)
      set(test ${name}.${ARG_BATCH}.${shard})
      add_test(NAME ${test} COMMAND ${name} --gtest_brief=1 "--gtest_filter=${ARG_BATCH}/*")
      set_tests_properties(${test} PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 900
        ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}"
        SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests...  SKIPPED . [0-9]+ tests..$")
    endforeach()
  endif()
endfunction()
