find_package(GTest REQUIRED)

add_executable(unit_tests
  unit/base_test.cc unit/cgroup_test.cc unit/config_test.cc unit/edits_test.cc
  unit/install_key_test.cc unit/launch_test.cc unit/manifest_test.cc unit/run_options_test.cc
  unit/properties_test.cc unit/schema_test.cc unit/sdk_test.cc
  unit/shell_test.cc unit/store_test.cc unit/warm_test.cc ../plugins/container/run_options.cc)
target_link_libraries(unit_tests PRIVATE agent_core cgroup_core plugins_shared GTest::gmock_main)
target_compile_definitions(unit_tests PRIVATE DEFAULT_CONFIG="../../config/rayenv.yaml")
target_compile_options(unit_tests PRIVATE -O0)
rayenv_compile_by_folder(unit_tests)

# `scripts/test fuzz` links these, in a build by clang. Any build knows how to compile them.
add_custom_target(fuzzers)
add_library(fuzz OBJECT fuzz/fuzz.cc ../plugins/container/run_options.cc)
target_link_libraries(fuzz PUBLIC agent_core cgroup_core plugins_shared)
foreach(name files launch requirements runner sizes specs uris)
  add_executable(fuzz_${name} fuzz/${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fuzz -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

add_library(probe OBJECT plugins/probe.cc)
target_link_libraries(probe PUBLIC rayenv::plugin_api)
target_compile_options(probe PRIVATE -O0)

# test_plugin(NAME PRIORITY MAJOR) makes NAME.so from the plain C table.
function(test_plugin name priority major)
  rayenv_add_plugin(${name} plugins/table.c)
  target_compile_definitions(${name} PRIVATE NAME="${name}" PRIORITY=${priority} MAJOR=${major})
  target_compile_options(${name} PRIVATE -std=c11 -pedantic-errors)
  target_link_libraries(${name} PRIVATE probe)
endfunction()
test_plugin(first 10 1)
test_plugin(second 10 1)
test_plugin(last 90 1)
test_plugin(future 10 7)

add_library(released_abi MODULE plugins/released_abi.c)
target_include_directories(released_abi PRIVATE plugins/released)
set_target_properties(released_abi PROPERTIES PREFIX "")
rayenv_add_plugin(later_abi plugins/later_abi.c)
rayenv_add_plugin(faulty plugins/faulty.cc)
target_compile_options(faulty PRIVATE -O0)

# The Python tests build their messages from this.
add_custom_command(OUTPUT descriptors.pb
  COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto -odescriptors.pb raylet.proto rayenv.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/raylet.proto ${PROJECT_SOURCE_DIR}/proto/rayenv.proto)

add_custom_target(tests DEPENDS
  unit_tests first second last future released_abi later_abi faulty descriptors.pb)
