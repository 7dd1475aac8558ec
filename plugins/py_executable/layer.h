// A layer is a virtualenv that has only a project's local packages. It gets the other packages from
// its base, which is a virtualenv in the store.
//
// Workers run the base's Python, which adds the layer that VIRTUAL_ENV names. So they find the
// dependencies' files below sys.prefix, and can share a template. The layer's own Python, which is
// their sys.executable and is first on their PATH, adds the base.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::uv_run {

Status prepare_base(const fs::path& base);

// `options` identifies the selection of packages in the base.
Status put_layer_on_base(const fs::path& layer, const fs::path& base, const std::string& options);

bool has_base(const fs::path& layer);

// Returns whether the virtualenv is a layer for these options that has only local packages.
bool is_layer_for(const fs::path& virtualenv, const std::string& options);

// Returns the folders that the layer adds to sys.path, or none if one of its .pth files runs code.
Strings folders_of_layer(const fs::path& layer);

// Returns whether the virtualenv has a package that uv has built from source.
bool has_source_builds(const fs::path& virtualenv);

}  // namespace rayenv::uv_run
