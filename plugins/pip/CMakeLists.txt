# The plugin is one file, so its Python half is compiled in as text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS layered_venv.py)
file(READ layered_venv.py script)
file(CONFIGURE OUTPUT generated/layered_venv.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)

rayenv_add_bundled_plugin(pip pip.cc install_key.cc)
target_include_directories(pip PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
