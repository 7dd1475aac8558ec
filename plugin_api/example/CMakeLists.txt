cmake_minimum_required(VERSION 3.20)
project(hello CXX)

# The SDK comes with the `rayenv` command. While pip builds a wheel, these variables would hide it.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE rayenv plugin sdk
  OUTPUT_VARIABLE sdk OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(rayenv REQUIRED HINTS "${sdk}")

rayenv_add_plugin(hello hello.cc)
install(TARGETS hello DESTINATION rayenv_hello)

enable_testing()
add_test(NAME hello COMMAND python3 ${PROJECT_SOURCE_DIR}/test_hello.py $<TARGET_FILE:hello>)
