# Tests of the built programs, driven as a user would drive them.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

foreach(name bad_input commands figures local_mode recovery)
  add_test(NAME process.${name}
    COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py" --verbose)
  set_tests_properties(process.${name} PROPERTIES
    LABELS process TIMEOUT 900 ENVIRONMENT "KVLAB_BIN_DIR=${PROJECT_BINARY_DIR}/bin")
endforeach()
