#include "layer.h"

#include <set>

namespace rayenv::uv_run {
namespace {

// Python reads .pth files in the order of their names, and editable packages must follow the
// dependencies on sys.path. _worker/startup.py knows the names' ending.
constexpr const char* kBasePth = "zz_rayenv_layer.pth";
constexpr const char* kLayerPth = "00_rayenv_layer.pth";
constexpr const char* kBaseLink = ".rayenv_base";
constexpr const char* kOptionsFile = ".rayenv_options";

constexpr const char* kKeyFile = ".rayenv_key";
constexpr const char* kCompleteFile = ".rayenv_complete.py";
constexpr const char* kComplete =
#include "complete_layer.inc"
    ;
constexpr const char* kUvScript =
    "#!/bin/sh\nexec \"${0%/*}/python\" -I -S \"${0%/*}/../.rayenv_complete.py\" \"$@\"\n";

// Both lines find the base through the layer's link, so that no path has to be quoted. The site
// module's `sitedir` is the folder of the .pth file. What a task installs in the layer comes first.
// With no VIRTUAL_ENV, a dependency's script finds the layer from the link by which it was run.
constexpr const char* kInBase =
    "import os, site, sys; "
    "v = os.environ.get('VIRTUAL_ENV') or os.path.normpath((sys.orig_argv + [''])[1] + '/../..'); "
    "s = v + sitedir[len(sys.prefix):]; "
    "os.path.realpath(v + '/.rayenv_base') == os.path.realpath(sys.prefix) and "
    "s not in sys.path and (sys.path.insert(sys.path.index(sitedir), s), site.addsitedir(s), "
    "setattr(sys, 'executable', v + '/bin/python'))\n";
constexpr const char* kInLayer =
    "import os, site, sys; v = sitedir.rsplit('/', 3)[0]; b = os.path.realpath(v + "
    "'/.rayenv_base'); "
    "b in map(os.path.realpath, site.PREFIXES) or "
    "(site.PREFIXES.append(b), site.addsitedir(b + sitedir[len(v):]))\n";

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

fs::path packages_of(const fs::path& virtualenv) {
  for (const auto& entry : entries_of(virtualenv / "lib")) {
    if (fs::exists(entry / "site-packages")) return entry / "site-packages";
  }
  return virtualenv / "lib/site-packages";
}

// Links to each of the folder's entries that the layer lacks, such as programs and data.
void link_missing(const fs::path& source, const fs::path& target) {
  for (const auto& entry : entries_of(source)) {
    const auto link = target / entry.filename();
    if (!fs::exists(fs::symlink_status(link))) fs::create_symlink(entry, link);
  }
}

}  // namespace

Status prepare_base(const fs::path& base) {
  return write_file(packages_of(base) / kBasePth, kInBase, 0666);
}

Status put_layer_on_base(const fs::path& layer, const Base& base, const std::string& options) {
  for (const auto& entry : entries_of(layer)) {
    if (fs::is_directory(entry) && !contains({"bin", "lib", "lib64"}, entry.filename().native())) {
      return error("a local package has files that it would look for below sys.prefix");
    }
  }
  RAYENV_TRY(write_file(layer / kCompleteFile, kComplete, 0666));
  RAYENV_TRY(write_file(layer / "bin/uv", kUvScript, 0777));
  for (const char* folder : {"bin", "lib", ""})
    link_missing(base.virtualenv / folder, layer / folder);
  const auto packages = packages_of(layer);
  // The base has these two files too.
  for (const char* name : {"_virtualenv.pth", "_virtualenv.py"}) fs::remove(packages / name);
  RAYENV_TRY(write_file(packages / kLayerPth, kInLayer, 0666));
  RAYENV_TRY(write_file(layer / kKeyFile, base.key));
  fs::create_symlink(base.virtualenv, layer / kBaseLink);
  return write_file(layer / kOptionsFile, options);
}

std::optional<Base> base_of(const fs::path& layer) {
  if (!fs::is_symlink(layer / kBaseLink)) return std::nullopt;
  return Base{fs::read_symlink(layer / kBaseLink), read_file(layer / kKeyFile).value_or("")};
}

Status complete_layer(const Call& call, const fs::path& virtualenv) {
  if (!fs::exists(virtualenv / kOptionsFile)) return {};
  return call.run({{virtualenv / "bin/uv", "--only-complete"}});
}

bool is_layer_for(const fs::path& virtualenv, const std::string& options) {
  const auto is_from_index = [](const fs::path& entry) {
    return entry.extension() == ".dist-info" && !fs::exists(entry / "direct_url.json");
  };
  return read_file(virtualenv / kOptionsFile).value_or("") == options &&
         std::ranges::none_of(entries_of(packages_of(virtualenv)), is_from_index);
}

Strings folders_of_layer(const fs::path& layer) {
  Strings folders{packages_of(layer)};
  for (const auto& file : entries_of(folders.front())) {
    if (file.extension() != ".pth" || file.filename() == kLayerPth) continue;
    for (const auto& line : split(read_file(file).value_or(""), '\n')) {
      if (!line.starts_with('/') || line.ends_with('/') ||
          fs::path(line).lexically_normal().native() != line)
        return {};
      if (fs::exists(line) && !contains(folders, line)) folders.push_back(line);
    }
  }
  return join(folders, "").find(':') == std::string::npos ? folders : Strings();
}

bool has_source_builds(const fs::path& virtualenv) {
  return std::ranges::any_of(entries_of(packages_of(virtualenv)),
                             [](const auto& entry) { return fs::exists(entry / "uv_build.json"); });
}

}  // namespace rayenv::uv_run
