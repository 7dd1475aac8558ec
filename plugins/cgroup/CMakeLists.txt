find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

rayenv_add_bundled_plugin(cgroup
  bus.cc cgroup.cc cgroupfs.cc hierarchy.cc limits.cc node_processes.cc systemd.cc)
target_link_libraries(cgroup PRIVATE PkgConfig::SYSTEMD)
