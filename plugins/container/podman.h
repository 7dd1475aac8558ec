// podman's command lines.
#pragma once

#include <rayenv/call.hpp>

#include "run_options.h"

namespace rayenv::container {

// What is to run in a container.
struct Run {
  std::string image_id;
  RunOptions options;
  std::string python;       // In the image.
  std::string name = {};    // From name_for. Empty: it is no worker, and is removed when it exits.
  std::string cgroup = {};  // That it has to stay in, if any.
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

  // RAYENV_FAILED if the image is not on the node.
  Status exists(const Call& call, const std::string& image) const;
  // These two give the image's id.
  Result<std::string> inspect(const Call& call, const std::string& image) const;
  Result<std::string> pull(const Call& call, const std::string& image, const Strings& flags) const;
  // Up to and with the image. The arguments for its Python follow.
  Result<Strings> run_command(const Call& call, const Run& run) const;
  // These three succeed if the containers are gone already.
  Status remove_named(const Call& call, const std::string& name) const;
  // For a worker's container to which run_options gave another name than Run::name.
  Status remove_renamed(const Call& call, const std::string& name) const;
  // The containers that were started to set up the call's env, and outlived their `podman run`.
  Status remove_unnamed(const Call& call) const;
  // For `rayenv doctor`: what works, or what does not and its fix.
  Result<std::string> examine(const Call& call) const;

 private:
  Strings with(const Strings& args) const;
  // The full ids of the containers that match a filter of `podman ps`.
  Result<Strings> find(const Call& call, const std::string& filter) const;
  Status remove_matching(const Call& call, const std::string& filter) const;
  Status remove(const Call& call, const Strings& containers) const;
  std::string label(const Call& call) const { return "rayenv.env=" + node_ + "-" + call.env_id(); }

  Strings command_;
  std::string node_;
};

}  // namespace rayenv::container
