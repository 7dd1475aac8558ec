#include "layer.h"

#include <set>

namespace rayenv::uv_run {
namespace {

// Python reads .pth files in the order of their names. _worker/startup.py knows this name.
constexpr const char* kLayerPth = "zz_rayenv_layer.pth";
constexpr const char* kBaseLink = ".rayenv_base";
constexpr const char* kOptionsFile = ".rayenv_options";

// Both lines find the base through the layer's link, so that no path has to be quoted. The site
// module's `sitedir` is the folder of the .pth file.
constexpr const char* kInBase =
    "import os, site, sys; v = os.environ.get('VIRTUAL_ENV', ''); "
    "os.path.realpath(v + '/.rayenv_base') == os.path.realpath(sys.prefix) and "
    "(site.addsitedir(v + sitedir[len(sys.prefix):]), setattr(sys, 'executable', v + "
    "'/bin/python'))\n";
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

// Copies a program, and makes a script run the layer's Python.
Status copy_program(const fs::path& source, const fs::path& base, const fs::path& layer) {
  RAYENV_ASSIGN(text, read_file(source));
  const auto old_python = (base / "bin/python").string();
  const auto at = text.starts_with("#!") ? text.find(old_python) : std::string::npos;
  if (at != std::string::npos) text.replace(at, old_python.size(), (layer / "bin/python").string());
  return write_file(layer / "bin" / source.filename(), text, 0777);
}

}  // namespace

Status prepare_base(const fs::path& base) {
  return write_file(packages_of(base) / kLayerPth, kInBase, 0666);
}

Status put_layer_on_base(const fs::path& layer, const fs::path& base, const std::string& options) {
  std::error_code ignored;
  if (fs::read_symlink(layer / kBaseLink, ignored) == base) return {};
  for (const auto& program : entries_of(base / "bin")) {
    if (fs::is_regular_file(program) && !fs::exists(layer / "bin" / program.filename())) {
      RAYENV_TRY(copy_program(program, base, layer));
    }
  }
  for (const auto& data : entries_of(base)) {  // Such as share/ and etc/.
    if (!fs::exists(layer / data.filename())) {
      fs::copy(data, layer / data.filename(), fs::copy_options::recursive);
    }
  }
  const auto packages = packages_of(layer);
  // The base has these two files too.
  for (const char* name : {"_virtualenv.pth", "_virtualenv.py"}) fs::remove(packages / name);
  RAYENV_TRY(write_file(packages / kLayerPth, kInLayer, 0666));
  RAYENV_TRY(write_file(layer / kOptionsFile, options));
  fs::remove(layer / kBaseLink);
  fs::create_symlink(base, layer / kBaseLink);
  return {};
}

bool has_base(const fs::path& layer) { return fs::exists(layer / kBaseLink); }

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
