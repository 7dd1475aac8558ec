cmake_minimum_required(VERSION 3.20)
project(rayenv VERSION 0.1.0 LANGUAGES C CXX)

option(RAYENV_TESTS "Define the target `tests`" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# g++ 12 reports impossible overlaps in plain std::string code (GCC bug 105329).
add_compile_options(-Wall -Wextra $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
add_link_options(LINKER:--as-needed)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
include_directories(SYSTEM ${XXHASH_INCLUDE_DIR})

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, another checkout or a `pip install` reuses this one's objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# Sets `variable` to the .cc files in the given folders.
function(rayenv_sources_in variable)
  list(TRANSFORM ARGN APPEND "/*.cc")
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles a target's sources as one unit, since most of a file's compile time goes to headers and
# their templates. So two files of one unit must not define the same name.
function(rayenv_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # g++ takes an included source for a header, where a class must not hold a file's own types.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# Like rayenv_compile_as_one, but with one unit for each folder.
function(rayenv_compile_by_folder)
  foreach(target IN LISTS ARGN)
    rayenv_compile_as_one(${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_filename_component(folder ${source} DIRECTORY)
      string(MAKE_C_IDENTIFIER "in_${folder}" group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
endfunction()

# The prefix is a site-packages folder, and everything but the .pth goes inside the Python package,
# where the programs find each other by relative path.
install(DIRECTORY python/ DESTINATION . PATTERN __pycache__ EXCLUDE)
add_subdirectory(plugin_api)
add_subdirectory(proto)
add_subdirectory(agent)
add_subdirectory(plugins)
install(FILES config/rayenv.yaml DESTINATION rayenv/share)

if(RAYENV_TESTS)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
