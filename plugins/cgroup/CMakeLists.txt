find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

# All but the hooks, so that unit tests can link it.
add_library(cgroup_core STATIC
  bus.cc cgroupfs.cc child_puts.cc control.cc controllers.cc cores.cc cpus.cc device_filter.cc
  devices.cc group.cc hierarchy.cc limited_worker.cc limits.cc managers.cc node_leaf.cc
  node_limits.cc node_processes.cc oom_policy.cc options.cc policy.cc preferences.cc request.cc
  reuse.cc settings.cc shares.cc systemd.cc unit_filters.cc unit_properties.cc usage.cc
  worker_slice.cc)
target_link_libraries(cgroup_core PUBLIC rayenv::plugin_api PRIVATE PkgConfig::SYSTEMD)
set_target_properties(cgroup_core PROPERTIES CXX_VISIBILITY_PRESET hidden)
rayenv_compile_by_folder(cgroup_core)

rayenv_add_bundled_plugin(cgroup cgroup.cc)
target_link_libraries(cgroup PRIVATE cgroup_core)
