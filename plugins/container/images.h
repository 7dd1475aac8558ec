// Pulls images onto the node, and probes their Python and Ray.
#pragma once

#include <mutex>
#include <set>

#include "podman.h"

namespace rayenv::container {

// What probe.py found.
struct ImageInfo {
  std::string python;
  std::string worker_script;
};

class Images {
 public:
  // Returns the image's id, pulling the image if the node lacks it. Calls for one name take turns.
  Result<std::string> get(const Call& call, const Podman& podman, const std::string& name,
                          const RunOptions& options);

 private:
  Result<std::string> find_or_pull(const Call& call, const Podman& podman, const std::string& name,
                                   const RunOptions& options);

  std::mutex mutex_;  // Guards the two members below.
  std::set<std::string> busy_;
  // The ids of pulled images, by requested name. podman stores an image that comes from a file or
  // through a transport under another name.
  std::map<std::string, std::string> pulled_;
};

// Runs probe.py in the image, once for each `key`. Fails unless the image's Python and Ray have the
// same minor versions as the node's.
Result<ImageInfo> probe_image(const Call& call, const Podman& podman, Run run,
                              const std::string& name, const std::string& key);

}  // namespace rayenv::container
