// Where the installed files are. Everything is found from the running program, in ROOT/bin.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

inline fs::path installation_root() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

inline constexpr const char* kAgentProgram = "rayenv-agent";
// The names of the sockets in the folder that the agent's --socket-dir names.
inline constexpr const char* kGrpcSocket = "grpc";
inline constexpr const char* kLaunchSocket = "launch";

}  // namespace rayenv::agent
