# Every folder here is one plugin, and sees only plugin_api.
function(rayenv_add_bundled_plugin name)
  rayenv_add_plugin(${name} ${ARGN})
  install(TARGETS ${name} DESTINATION rayenv/plugins)
endfunction()

add_subdirectory(cgroup)
add_subdirectory(env_vars)
add_subdirectory(pip)
add_subdirectory(working_dir)
