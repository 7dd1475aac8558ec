find_package(Boost 1.74 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(valijson REQUIRED)
find_package(yaml-cpp REQUIRED)

add_compile_definitions(RAYENV_VERSION="${PROJECT_VERSION}")

# Code that the launcher shares with the agent. It links only the standard library.
add_library(agent_wire STATIC ipc/message.cc ipc/socket.cc launch/worker_command.cc)
target_include_directories(agent_wire PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(agent_wire PUBLIC rayenv::plugin_api PRIVATE Boost::headers)

# Code that the runner shares with the agent.
add_library(agent_loader STATIC loader/library.cc loader/schema.cc runner/protocol.cc runner/relay.cc)
target_link_libraries(agent_loader PUBLIC agent_wire PRIVATE Boost::headers valijson ${CMAKE_DL_LIBS})

rayenv_sources_in(sources base)
add_library(agent_base STATIC ${sources})
target_link_libraries(agent_base
  PUBLIC agent_wire Threads::Threads
  PRIVATE Boost::headers OpenSSL::Crypto spdlog::spdlog)

# Code that the `rayenv` command and the unit tests share with the agent.
rayenv_sources_in(sources config env handover node observe plugins ray store warm workers)
add_library(agent_core STATIC ${sources}
  check/findings.cc http/client.cc runner/runner.cc server/status_route.cc)
target_link_libraries(agent_core
  PUBLIC agent_base agent_loader
  PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::PROMETHEUS ray_proto supervisor_proto yaml-cpp)

rayenv_sources_in(sources dashboard host raylet start supervisor)
add_executable(rayenv-agent ${sources}
  http/connection.cc http/server.cc ipc/unix_listener.cc server/grpc_server.cc
  server/launch_server.cc server/status.cc)
target_link_libraries(rayenv-agent PRIVATE agent_core Boost::headers CLI11::CLI11 ray_proto rayenv_proto
  supervisor_proto)

# The launcher runs once for each worker, and loading libstdc++ would take most of its time.
add_executable(rayenv-launch launch/main.cc)
target_link_libraries(rayenv-launch PRIVATE agent_wire)
target_link_options(rayenv-launch PRIVATE -static-libstdc++ -static-libgcc)

rayenv_sources_in(sources warm/interposer)
add_library(rayenv-interposer MODULE ${sources})
set_target_properties(rayenv-interposer PROPERTIES PREFIX "")
target_include_directories(rayenv-interposer PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(rayenv-interposer PRIVATE -fno-exceptions)
target_link_libraries(rayenv-interposer PRIVATE ${CMAKE_DL_LIBS})

add_executable(rayenv-runner runner/main.cc)
target_link_libraries(rayenv-runner PRIVATE agent_loader Threads::Threads)

rayenv_sources_in(sources cli)
add_executable(rayenv ${sources} check/checks.cc check/harness.cc)
target_link_libraries(rayenv PRIVATE agent_core Boost::headers CLI11::CLI11 rayenv_proto)

# This start-up code is mostly C++ templates: optimizing it takes a long time and gains nothing.
target_compile_options(rayenv PRIVATE -O0)
set_source_files_properties(host/flags.cc loader/schema.cc PROPERTIES COMPILE_OPTIONS -O0)

rayenv_compile_by_folder(agent_base agent_core rayenv-agent rayenv)

install(TARGETS rayenv rayenv-agent rayenv-launch rayenv-runner DESTINATION rayenv/bin)
install(DIRECTORY dashboard/page/ DESTINATION rayenv/share/dashboard)
install(TARGETS rayenv-interposer DESTINATION rayenv/lib)
