// Projects: archives that are unpacked in Ray's session folder, where jobs may write to them.
//
// As under Ray's agent, a URI's folder is RESOURCES/PLUGIN_files/NAME. All of a cluster's jobs
// share it, and it stays until it is unused and that plugin's projects pass their size. If the
// URI's content changes, the new content gets a second folder.
#pragma once

#include "agent/store/content.h"

namespace rayenv::agent {

// Keeps a project's folder from eviction.
class Project {
 public:
  // `limit_bytes` is for all the projects beside `folder`.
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
  std::map<std::string, uint64_t> limit_bytes = {};  // By plugin, where the default does not hold.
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

// A job whose own runtime_env names the URI keeps the content that it first got, and so does an env
// whose folder was written to, while its job's driver runs. For anyone else the URI is checked for
// change, and the latest folder serves if the URI cannot be read.
Result<OpenProject> open_project(const ProjectSettings& settings, const FetchContext& context,
                                 const ProjectRequest& request);

}  // namespace rayenv::agent
