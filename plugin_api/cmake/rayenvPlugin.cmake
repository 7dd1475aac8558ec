# rayenv_add_plugin(NAME SOURCE...) builds NAME.so, which exports only the plugin entry point.
function(rayenv_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE rayenv::plugin_api)
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  # Hidden visibility alone still exports the standard library's template instances.
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map")
endfunction()
