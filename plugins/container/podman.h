// podman's command lines.
#pragma once

#include <rayenv/call.hpp>

#include "run_options.h"

namespace rayenv::container {

// What is to run in a container.
struct Run {
  std::string image_id;
  RunOptions options;
  std::string python;                    // In the image.
  std::string name = {};                 // Empty: it is removed when it exits.
  std::string cgroup = {};               // That it has to stay in, if any.
  std::map<fs::path, bool> mounts = {};  // Whether each is read-only.
};

class Podman {
 public:
  Podman() = default;
  Podman(Strings command, const std::string& node_id)
      : command_(std::move(command)), node_(node_id.substr(0, 8)) {}

  std::string name_for(const std::string& worker_id) const {
    return "rayenv-" + node_ + "-" + worker_id;
  }

  // These two give the image's id.
  Result<std::string> inspect(const Call& call, const std::string& image) const;
  Result<std::string> pull(const Call& call, const std::string& image, const Strings& flags) const;
  // Up to and with the image. The arguments for its Python follow.
  Result<Strings> run_command(const Call& call, const Run& run) const;
  // By name. One that is gone is a success.
  Status remove(const Call& call, const Strings& containers) const;
  // The unnamed ones that were started for the call's env, and outlived their `podman run`.
  Status remove_unnamed(const Call& call) const;
  // For `rayenv doctor`: what works, or what does not and its fix.
  Result<std::string> examine(const Call& call) const;

 private:
  Strings with(const Strings& args) const;
  std::string label(const Call& call) const { return "rayenv.env=" + node_ + "-" + call.env_id(); }

  Strings command_;
  std::string node_;
};

}  // namespace rayenv::container
