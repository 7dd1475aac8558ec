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

# What the launcher shares with the agent. It needs only the standard library.
add_library(agent_wire STATIC launch/wire.cc launch/worker_command.cc)
target_include_directories(agent_wire PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(agent_wire PUBLIC rayenv::plugin_api)

# What the runner shares with it.
add_library(agent_loader STATIC plugins/library.cc plugins/schema.cc runner/protocol.cc runner/relay.cc)
target_link_libraries(agent_loader PUBLIC agent_wire PRIVATE Boost::headers valijson ${CMAKE_DL_LIBS})

add_library(agent_base STATIC
  base/digest.cc base/environ.cc base/folders.cc base/log.cc base/orphans.cc base/process.cc
  base/process_table.cc base/redact.cc base/tasks.cc base/watcher.cc)
target_link_libraries(agent_base
  PUBLIC agent_wire Threads::Threads
  PRIVATE Boost::headers OpenSSL::Crypto spdlog::spdlog)

add_library(agent_core STATIC
  check/findings.cc
  config/config.cc config/ray_variables.cc config/values.cc config/yaml_document.cc
  env/context.cc env/env.cc env/env_manager.cc env/spec.cc
  node/node.cc
  observe/incidents.cc observe/metrics.cc observe/trace.cc observe/usage.cc
  plugins/call.cc plugins/declarations.cc plugins/edits.cc plugins/enclosure.cc
  plugins/idle_work.cc plugins/plugin.cc plugins/plugin_set.cc plugins/saved_scope.cc
  ray/credentials.cc ray/demand.cc ray/gcs.cc ray/rpc.cc ray/submitted_jobs.cc
  runner/runner.cc
  server/http_client.cc server/status_route.cc
  store/archive.cc store/content.cc store/download.cc store/fetch.cc store/layout.cc store/lock.cc
  store/manifest.cc store/projects.cc store/source.cc store/store.cc store/upkeep.cc
  store/cluster_number.cc store/dotenv.cc store/use_marks.cc
  supervisor/keeper.cc supervisor/suspects.cc
  warm/exiting_forks.cc warm/field.cc warm/fork.cc warm/inheritance.cc warm/reads.cc
  warm/recipe.cc warm/sources.cc warm/template_process.cc warm/templates.cc
  workers/inspections.cc workers/records.cc workers/registry.cc workers/start_failures.cc
  workers/bash_env.cc workers/worker.cc)
target_link_libraries(agent_core
  PUBLIC agent_base agent_loader
  PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::PROMETHEUS ray_proto yaml-cpp)

add_executable(rayenv-agent
  dashboard/dashboard.cc dashboard/views.cc host/flags.cc host/host.cc host/main.cc
  server/door.cc server/grpc_server.cc server/http_connection.cc server/http_server.cc
  server/launch_server.cc server/mixed_cluster.cc server/open_setups.cc server/raylet_relay.cc
  server/raylet_routes.cc server/status.cc supervisor/supervisor.cc)
target_link_libraries(rayenv-agent PRIVATE agent_core Boost::headers CLI11::CLI11 ray_proto rayenv_proto)

# It runs once for each worker, and loading libstdc++ would be most of its time.
add_executable(rayenv-launch launch/main.cc)
target_link_libraries(rayenv-launch PRIVATE agent_wire)
target_link_options(rayenv-launch PRIVATE -static-libstdc++ -static-libgcc)

add_library(rayenv-interposer MODULE
  warm/interposer/environ.cc warm/interposer/files.cc warm/interposer/getenv.cc
  warm/interposer/log.cc warm/interposer/threads.cc)
set_target_properties(rayenv-interposer PROPERTIES PREFIX "")
target_include_directories(rayenv-interposer PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(rayenv-interposer PRIVATE -fno-exceptions)
target_link_libraries(rayenv-interposer PRIVATE ${CMAKE_DL_LIBS})

add_executable(rayenv-runner runner/main.cc)
target_link_libraries(rayenv-runner PRIVATE agent_loader Threads::Threads)

add_executable(rayenv
  check/harness.cc check/checks.cc cli/cache.cc cli/cluster.cc cli/discovery.cc cli/doctor.cc
  cli/info.cc cli/logs.cc cli/main.cc cli/node_parts.cc cli/prepare.cc
  cli/progress.cc cli/reports.cc cli/setup_logs.cc cli/stop.cc cli/table.cc cli/trial.cc)
target_link_libraries(rayenv PRIVATE agent_core Boost::headers CLI11::CLI11 rayenv_proto)

# Start-up code that is mostly templates: optimizing it takes a long time and gains nothing.
target_compile_options(rayenv PRIVATE -O0)
set_source_files_properties(host/flags.cc plugins/schema.cc PROPERTIES COMPILE_OPTIONS -O0)

rayenv_compile_by_folder(agent_base agent_core rayenv-agent rayenv)

install(TARGETS rayenv rayenv-agent rayenv-launch rayenv-runner DESTINATION rayenv/bin)
install(DIRECTORY dashboard/page/ DESTINATION rayenv/share/dashboard)
install(TARGETS rayenv-interposer DESTINATION rayenv/lib)
