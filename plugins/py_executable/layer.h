// A layer is a virtualenv that has only a project's local packages. It gets the other packages from
// its base, which is a virtualenv in the store.
//
// Workers run the base's Python, which adds the layer that VIRTUAL_ENV names. So they find the
// dependencies' files below sys.prefix, and can share a template. The layer's own Python, which is
// their sys.executable and is first on their PATH, adds the base. Once a task runs uv, the layer
// becomes a complete virtualenv: see complete_layer.py.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::uv_run {

Status prepare_base(const fs::path& base);

struct Base {
  fs::path virtualenv;
  std::string key;  // The store entry's.
};

// `options` identifies the selection of packages in the base. A layer's base never changes.
Status put_layer_on_base(const fs::path& layer, const Base& base, const std::string& options);
// Returns nullopt for a virtualenv that has not been put on a base.
std::optional<Base> base_of(const fs::path& layer);

// Returns whether the virtualenv is a layer for these options that has only local packages.
bool is_layer_for(const fs::path& virtualenv, const std::string& options);
// Does nothing unless the virtualenv is a layer.
Status complete_layer(const Call& call, const fs::path& virtualenv);

// Returns the folders that the layer adds to sys.path, or none if one of its .pth files runs code.
Strings folders_of_layer(const fs::path& layer);

// Returns whether the virtualenv has a package that uv has built from source.
bool has_source_builds(const fs::path& virtualenv);

}  // namespace rayenv::uv_run
