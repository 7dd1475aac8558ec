find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# rayenv_proto_library(TARGET [SERVICE] NAME...) compiles NAME.proto, included as "proto/NAME.pb.h".
function(rayenv_proto_library target)
  cmake_parse_arguments(ARG "SERVICE" "" "" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  add_library(${target} STATIC)
  foreach(name ${ARG_UNPARSED_ARGUMENTS})
    set(files ${out}/proto/${name}.pb.cc ${out}/proto/${name}.pb.h)
    set(flags --cpp_out=${out})
    if(ARG_SERVICE)
      list(APPEND files ${out}/proto/${name}.grpc.pb.cc ${out}/proto/${name}.grpc.pb.h)
      list(APPEND flags --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    endif()
    add_custom_command(OUTPUT ${files}
      COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR} ${flags} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
      DEPENDS ${name}.proto)
    target_sources(${target} PRIVATE ${files})
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_compile_options(${target} PRIVATE -w -O1)
  target_link_libraries(${target} PUBLIC PkgConfig::GRPC)
endfunction()

rayenv_proto_library(ray_proto raylet gcs demand)
rayenv_proto_library(supervisor_proto supervisor)
rayenv_proto_library(rayenv_proto SERVICE rayenv)

install(FILES rayenv.proto DESTINATION rayenv/share)
