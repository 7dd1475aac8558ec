# find_package(rayenv) gives the target rayenv::plugin_api and the function rayenv_add_plugin.
if(NOT TARGET rayenv::plugin_api)
  get_filename_component(_rayenv_include "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  add_library(rayenv::plugin_api INTERFACE IMPORTED)
  set_target_properties(rayenv::plugin_api PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_rayenv_include}"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  unset(_rayenv_include)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/rayenvPlugin.cmake")
