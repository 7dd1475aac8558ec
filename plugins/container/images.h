// Gets images onto the node, and looks into them.
#pragma once

#include <mutex>
#include <set>

#include "podman.h"

namespace rayenv::container {

// What probe.py found.
struct Contents {
  std::string python;
  std::string worker_script;
};

class Images {
 public:
  // The id of the image, which is pulled if the node lacks it. One call at a time gets each name.
  Result<std::string> get(const Call& call, const Podman& podman, const std::string& name,
                          const RunOptions& options);

 private:
  Result<std::string> find_or_pull(const Call& call, const Podman& podman, const std::string& name,
                                   const RunOptions& options);

  std::mutex mutex_;  // Guards the two below.
  std::set<std::string> busy_;
  // An image that comes from a file or through a transport is stored under another name.
  std::map<std::string, std::string> pulled_;
};

// Runs the image once for each `key`. Fails unless its Python and Ray have the node's minor
// versions.
Result<Contents> look_into(const Call& call, const Podman& podman, Run run, const std::string& name,
                           const std::string& key);

}  // namespace rayenv::container
