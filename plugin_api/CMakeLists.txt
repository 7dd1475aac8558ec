find_package(nlohmann_json 3.11 REQUIRED)

add_library(rayenv_plugin_api INTERFACE)
add_library(rayenv::plugin_api ALIAS rayenv_plugin_api)
target_include_directories(rayenv_plugin_api INTERFACE include)
target_link_libraries(rayenv_plugin_api INTERFACE nlohmann_json::nlohmann_json)
include(cmake/rayenvPlugin.cmake)

install(DIRECTORY include/ DESTINATION rayenv/include)
install(FILES include/rayenv/plugin.h DESTINATION rayenv/_bridge RENAME abi.txt)
install(DIRECTORY cmake/ DESTINATION rayenv/lib/cmake/rayenv)
install(DIRECTORY example DESTINATION rayenv/share PATTERN __pycache__ EXCLUDE)
# The SDK's one dependency goes with it, so that a plugin builds from the package alone.
find_path(NLOHMANN_JSON_ROOT nlohmann/json.hpp REQUIRED)
install(DIRECTORY ${NLOHMANN_JSON_ROOT}/nlohmann DESTINATION rayenv/include)
