// Finds the stored install that an env may use, or has one built.
//
// Some inputs are known only after an install (install_inputs.h), so one key may have several
// installs. A small entry beside the key's first install holds that install's report. If the inputs
// in the report have other values now, those values extend the key, and the search goes on there.
#pragma once

#include <functional>

#include "installs/install_inputs.h"

namespace rayenv::shared {

struct Install {
  fs::path entry;
  InstallReport report;
  std::string key = {};  // The entry's, if the key holds no secret.
};

// Fills an empty entry. Its second argument is equal only where every input of a source build is.
using BuildInstall = std::function<Result<InstallReport>(const fs::path&, const std::string&)>;

class Installs {
 public:
  // `python` has the node's pip.
  static Result<Installs> open(const Call& call, std::string label, InstallRequest request,
                               const Strings& python);

  // RAYENV_NOT_FOUND if the store has none.
  Result<Install> find() const;
  // Clusters that run at the same time have installs of their own, so that none sees another's
  // writes. For all but the first of those clusters, this gives the first's install if nothing has
  // written to it and any cluster may reuse it. Otherwise RAYENV_NOT_FOUND.
  Result<Install> find_first_clusters() const;
  // If the lines are pinned and the installer fails, as it does with no network, this gives an
  // earlier cluster's install whose other inputs are equal.
  Result<Install> build(const BuildInstall& fill) const;
  // For an install that every later cluster may use, as after `rayenv prepare`.
  Result<Install> build_prepared(const BuildInstall& fill) const;

  const InstallRequest& request() const { return request_; }
  const std::string& label() const { return label_; }
  // False for an earlier cluster's install that a running cluster may be using.
  bool is_own(const Install& install) const;
  bool is_first_cluster() const { return first_clusters_key_ == request_.key; }

 private:
  struct Search {
    std::string key;
    const BuildInstall* fill;  // Null: only look.
    bool is_prepared;

    uint32_t flags() const {
      return (fill == nullptr ? RAYENV_ENTRY_EXISTING : 0) |
             (is_prepared ? RAYENV_ENTRY_PREPARED : 0);
    }
  };

  Installs(const Call& call, std::string label, InstallRequest request);

  InstallInputs inputs() const { return {call_, request_}; }
  Result<Install> search(Search wanted) const;
  Result<Install> open_install(const Search& wanted, bool& was_built) const;
  Result<Install> earlier_clusters_install() const;
  Result<fs::path> latest_note() const;

  const Call& call_;
  std::string label_;
  InstallRequest request_;
  std::string first_clusters_key_ = request_.key;
};

// As under Ray's agent, all the envs of a job that inherit its `field` run in one install, whatever
// variables they add. Only the first of those envs calls `find_or_build`.
Result<Install> install_of_job(const Call& call, const std::string& field, const Strings& python,
                               const std::function<Result<Install>()>& find_or_build);

// Whether an install failed in a source package's own build, and not for want of an index.
bool is_build_failure(const Status& status);

// The entry with this key, or RAYENV_NOT_FOUND.
Result<fs::path> existing_entry(const Call& call, const std::string& key, uint32_t flags = 0);

}  // namespace rayenv::shared
