find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

# Everything except the hooks is a library, so that unit tests can link it.
rayenv_sources_in(sources kernel policy managers worker)
add_library(cgroup_core STATIC ${sources})
target_include_directories(cgroup_core PUBLIC .)
target_link_libraries(cgroup_core PUBLIC rayenv::plugin_api PRIVATE PkgConfig::SYSTEMD)
set_target_properties(cgroup_core PROPERTIES CXX_VISIBILITY_PRESET hidden)
rayenv_compile_as_one(cgroup_core)

rayenv_add_bundled_plugin(cgroup cgroup.cc)
target_link_libraries(cgroup PRIVATE cgroup_core)
