// Projects: archives that are unpacked in Ray's session folder, where jobs may write to them.
//
// As under Ray's agent, a URI's folder is RESOURCES/PLUGIN_files/NAME, and all of a cluster's jobs
// share that folder. The folder stays until it is unused and the plugin's projects exceed their
// size limit. If the URI's content changes, the new content gets a second folder.
#pragma once

#include "agent/store/content.h"

namespace rayenv::agent {

// Protects a project's folder from eviction while this object lives.
class Project {
 public:
  // `limit_bytes` limits the total size of all the projects in the parent of `folder`.
  static Result<std::shared_ptr<Project>> hold(const fs::path& folder, uint64_t limit_bytes);

  Project(fs::path folder, uint64_t limit_bytes, FileLock lock);
  Project(const Project&) = delete;
  Project& operator=(const Project&) = delete;
  ~Project();

  const fs::path& folder() const { return folder_; }
  uint64_t limit_bytes() const { return limit_bytes_; }

 private:
  const fs::path folder_;
  const uint64_t limit_bytes_;
  std::optional<FileLock> lock_;
};

struct ProjectSettings {
  fs::path resources_dir;                            // Ray's --runtime-env-dir.
  std::map<std::string, uint64_t> limit_bytes = {};  // Overrides of the default limit, by plugin.
};

struct ProjectRequest {
  Source source;
  uint32_t flags = 0;  // RAYENV_FETCH_* flags.
  std::string job_id;
  std::string env_id;
  std::string node_id;
};

struct OpenProject {
  std::shared_ptr<Project> project;
  std::shared_ptr<Store::Lease> download;  // Null unless the URI was checked with its server.
};

// Returns the project for a URI. A job whose own runtime_env names the URI keeps the content that
// it first got. An env whose folder was written to also keeps its content, while its job's driver
// runs. In all other cases the URI is checked for changes, and the latest folder is used if the URI
// cannot be read.
Result<OpenProject> open_project(const ProjectSettings& settings, const FetchContext& context,
                                 const ProjectRequest& request);

}  // namespace rayenv::agent
