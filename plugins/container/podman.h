// Builds and runs podman's command lines.
#pragma once

#include <rayenv/call.hpp>

#include "run_options.h"

namespace rayenv::container {

// The parameters of one `podman run`.
struct Run {
  std::string image_id;
  RunOptions options;
  std::string python;  // The Python executable in the image.
  // From name_for(). Empty for a container that is not a worker, which is removed when it exits.
  std::string name = {};
  std::string cgroup = {};               // The cgroup that the container must stay in, if any.
  std::map<fs::path, bool> mounts = {};  // Maps each path to whether it is read-only.
};

class Podman {
 public:
  Podman() = default;
  Podman(Strings command, const std::string& node_id)
      : command_(std::move(command)), node_(node_id.substr(0, 8)) {}

  std::string name_for(const std::string& worker_id) const {
    return "rayenv-" + node_ + "-" + worker_id;
  }

  // Fails with RAYENV_FAILED if the image is not on the node.
  Status exists(const Call& call, const std::string& image) const;
  // inspect() and pull() return the image's id.
  Result<std::string> inspect(const Call& call, const std::string& image) const;
  Result<std::string> pull(const Call& call, const std::string& image, const Strings& flags) const;
  // Returns `podman run` up to and including the image. The caller appends Python's arguments.
  Result<Strings> run_command(const Call& call, const Run& run) const;
  // The three remove methods succeed if the containers are already gone.
  Status remove_named(const Call& call, const std::string& name) const;
  // Removes a worker's container that run_options has renamed. `name` is the original Run::name.
  Status remove_renamed(const Call& call, const std::string& name) const;
  // Removes the setup containers of the call's env that outlived their `podman run`.
  Status remove_unnamed(const Call& call) const;
  // A check for `rayenv doctor`. Returns what works, or an error with the fix as its hint.
  Result<std::string> examine(const Call& call) const;

 private:
  Strings with(const Strings& args) const;
  // Returns the full ids of the containers that match a filter of `podman ps`.
  Result<Strings> find(const Call& call, const std::string& filter) const;
  Status remove_matching(const Call& call, const std::string& filter) const;
  Status remove(const Call& call, const Strings& containers) const;
  std::string label(const Call& call) const { return "rayenv.env=" + node_ + "-" + call.env_id(); }

  Strings command_;
  std::string node_;
};

}  // namespace rayenv::container
