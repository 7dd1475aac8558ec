set(RAYENV_SKIP_PLUGINS "" CACHE STRING "Bundled plugins to leave out, with commas between")

function(rayenv_add_bundled_plugin name)
  rayenv_add_plugin(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE plugins_shared)
  rayenv_compile_by_folder(${name})
  install(TARGETS ${name} DESTINATION rayenv/plugins)
endfunction()

# A plugin is one file, so its Python is compiled in: NAME.py becomes the string literal NAME.inc.
function(rayenv_embed_python target)
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} script)
    get_filename_component(name ${file} NAME_WE)
    file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()

# Code that is compiled into several plugins. Like them, it sees only plugin_api.
add_library(plugins_shared STATIC
  shared/activation.cc shared/fingerprint.cc shared/install_inputs.cc shared/install_key.cc
  shared/installs.cc shared/interpreter.cc shared/packages.cc shared/profiler.cc
  shared/requirements.cc shared/scratch.cc shared/shell.cc shared/shelved_pip.cc
  shared/virtualenv.cc)
target_link_libraries(plugins_shared PUBLIC rayenv::plugin_api)
target_include_directories(plugins_shared PUBLIC shared)
set_target_properties(plugins_shared PROPERTIES CXX_VISIBILITY_PRESET hidden)
rayenv_compile_by_folder(plugins_shared)
rayenv_embed_python(plugins_shared shared/bytecode.py shared/describe_install.py
  shared/describe_python.py shared/file_copies.py shared/make_virtualenv.py shared/move_packages.py
  shared/pip_shelf.py shared/run_pip.py shared/url_versions.py)

# Every other folder is one plugin.
file(GLOB plugins CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM plugins REPLACE "/.*" "")
string(REPLACE "," ";" skipped "${RAYENV_SKIP_PLUGINS}")
foreach(name IN LISTS skipped)
  if(NOT name IN_LIST plugins)
    message(FATAL_ERROR "RAYENV_SKIP_PLUGINS names '${name}'; the bundled plugins are ${plugins}")
  endif()
endforeach()
foreach(name IN LISTS plugins)
  if(NOT name IN_LIST skipped)
    add_subdirectory(${name})
  endif()
endforeach()
