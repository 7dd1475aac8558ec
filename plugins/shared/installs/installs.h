// Finds the stored install that an env may use, or builds a new install.
//
// Some inputs are known only after an install (install_inputs.h), so one key may have several
// installs. A small separate entry holds the report of the key's first install. If the report's
// inputs have different values now, their hash is appended to the key and the search repeats.
#pragma once

#include <functional>

#include "installs/install_inputs.h"

namespace rayenv::shared {

struct Install {
  fs::path entry;
  InstallReport report;
  std::string key = {};  // The entry's store key, or empty if it may contain a secret.
};

// Fills an empty entry. The second argument is a digest of every input of a source build.
using BuildInstall = std::function<Result<InstallReport>(const fs::path&, const std::string&)>;

class Installs {
 public:
  // `python` must have the node's pip, which is used to check URLs that have no hash.
  static Result<Installs> open(const Call& call, std::string label, InstallRequest request,
                               const Strings& python);

  // Returns a stored install that matches, or RAYENV_NOT_FOUND.
  Result<Install> find() const;
  // Concurrent clusters have separate installs, so that no cluster sees another's writes. For every
  // cluster but the first, returns the first cluster's install if it is unmodified and any cluster
  // may reuse it. Otherwise returns RAYENV_NOT_FOUND.
  Result<Install> find_in_first_cluster() const;
  // Returns the install that rayenv 0.1.0 stored under `key`, if its requirements are pinned.
  Result<Install> find_legacy(const std::string& key, const InstallLayout& layout) const;
  // Builds the install. If the requirements are pinned and the installer fails, as with no network,
  // returns an earlier cluster's install whose other inputs are equal.
  Result<Install> build(const BuildInstall& fill) const;
  // Builds an install that every later cluster may use, as `rayenv prepare` does.
  Result<Install> build_prepared(const BuildInstall& fill) const;

  const InstallRequest& request() const { return request_; }
  const std::string& label() const { return label_; }
  // Returns false for another cluster's install, which that cluster may still be using.
  bool is_own(const Install& install) const;
  bool is_first_cluster() const { return first_clusters_key_ == request_.key; }

 private:
  struct Search {
    std::string key;
    const BuildInstall* fill;  // Null to look up without building.
    bool is_prepared;

    uint32_t flags() const {
      return (fill == nullptr ? RAYENV_ENTRY_EXISTING : 0) |
             (is_prepared ? RAYENV_ENTRY_PREPARED : 0);
    }
  };

  Installs(const Call& call, std::string label, InstallRequest request)
      : call_(call), label_(std::move(label)), request_(std::move(request)) {}

  InstallInputs inputs() const { return {call_, request_}; }
  Result<Install> search(Search wanted) const;
  Result<Install> open_install(const Search& wanted, bool& was_built) const;
  Result<Install> earlier_clusters_install() const;
  Result<fs::path> latest_key_file() const;

  const Call& call_;
  std::string label_;
  InstallRequest request_;
  std::string first_clusters_key_ = request_.key;
};

// Returns the job's install. As under Ray's agent, all envs that inherit the job's `field` share
// one install, whatever variables they add. Only the first such env calls `find_or_build`.
Result<Install> install_of_job(const Call& call, const std::string& field, const Strings& python,
                               const std::function<Result<Install>()>& find_or_build);

// Returns whether an install failed while building a source package, and not for lack of an index.
bool is_build_failure(const Status& status);

// Returns the entry with this key, or RAYENV_NOT_FOUND.
Result<fs::path> existing_entry(const Call& call, const std::string& key, uint32_t flags = 0);

}  // namespace rayenv::shared
