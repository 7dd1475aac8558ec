#include "virtualenv/virtualenv.h"

#include "installs/interpreter.h"
#include "virtualenv/activation.h"
#include "virtualenv/shelved_pip.h"

namespace rayenv::shared {
namespace {

// A worker whose Ray version differs from its node's cannot join the cluster.
Status check_ray_unchanged(const Call& call, const InstallReport& report) {
  RAYENV_ASSIGN(node_version, call.fact(RAYENV_FACT_NODE_RAY_VERSION));
  for (const auto& record : report.records) {
    const std::string name = fs::path(record).stem();
    if (!name.starts_with("ray-") || name.substr(4) == node_version) continue;
    return error("the requirements install Ray " + name.substr(4) + ", but the node runs " +
                 node_version)
        .hint("remove ray from the requirements, or pin ray to the node's version");
  }
  return {};
}

// Returns the requirements as one line, without options and comments.
std::string label_of(const Strings& requirements) {
  auto lines = logical_lines(join(requirements, "\n"));
  std::erase_if(lines, [](const auto& line) {
    return line.starts_with("--") || line.starts_with("-i") || line.starts_with("-f");
  });
  return lines.empty() ? "no packages" : join(lines, ", ");
}

// rayenv 0.1.0 did not record in an install what pip built, but kept each build in the wheel cache.
bool shelf_has_build_of(const fs::path& shelf, const Strings& records) {
  const auto is_build = [&](const fs::directory_entry& item) {
    auto name = to_lower(item.path().filename());
    std::ranges::replace(name, '-', '_');
    return std::ranges::any_of(records, [&](const std::string& record) {
      return name.starts_with("built_" + to_lower(record.substr(0, record.find('-'))) + "_");
    });
  };
  return std::any_of(fs::directory_iterator(shelf), {}, is_build);
}

Result<InstallRequest> request_for(const Call& call, const Installer& installer,
                                   const Strings& python, KeyFormat format) {
  RAYENV_ASSIGN(key, key_for_python(call, python, format));
  const auto& spec = installer.spec;
  key.add_requirements(spec.packages);
  key.add_options(spec.options);
  key.add_text(spec.check ? "checked" : "");
  if (!spec.version.empty()) key.add_requirements({installer.name + spec.version});
  if (!installer.settings_file.empty()) {
    for (const auto& folder : key.settings_folders())
      key.add_settings(folder / installer.settings_file);
    key.add_settings("/etc" / installer.settings_file);
  }
  return key.finish();
}

struct VirtualenvSetup {
  Result<Install> find_or_build() const {
    auto install = installs.find();
    if (install.status().code() != RAYENV_NOT_FOUND) return install;
    if (const auto first = installs.find_in_first_cluster(); first.ok()) {
      return installs.build([&](const fs::path& empty, const std::string& digest) {
        if (auto report = complete_copy_of(*first, empty); report.ok()) return report;
        for (const auto& item : fs::directory_iterator(empty)) fs::remove_all(item);
        return run_installer(empty, digest);
      });
    }
    auto old = find_legacy_install();
    if (old.ok() && !old->report.has_builds) {
      return installs.build_prepared([&](const fs::path& empty, const std::string&) {
        return keep_only_packages(empty, with_packages_of(*old, empty));
      });
    }
    install = installs.build([&](const fs::path& empty, const std::string& digest) {
      auto report = run_installer(empty, digest);
      return is_preparing() ? keep_only_packages(empty, report) : report;
    });
    // The variables of a source build by 0.1.0 are unknown, so such an install is used only if the
    // installer failed before a build could begin.
    const auto& status = install.status();
    if (!old.ok() || status.code() != RAYENV_FAILED || is_build_failure(status)) return install;
    call.notify("using the install that rayenv 0.1.0 stored, because " + status.message());
    return old;
  }

  bool is_preparing() const { return call.fact(RAYENV_FACT_NODE_PREPARING).ok(); }

  // Reduces a prepared install to its packages. It may be impossible to rebuild, so it is kept
  // small and away from workers' writes. An install with a source build stays whole, since the
  // build may refer to any path in the virtualenv.
  Result<InstallReport> keep_only_packages(const fs::path& entry,
                                           Result<InstallReport> report) const {
    if (!report.ok() || !report->lines_are_pinned || report->has_builds) return report;
    RAYENV_ASSIGN(scratch, Scratch::make(call));
    Strings args{"keep", entry / "virtualenv"};
    append(args, report->records);
    RAYENV_TRY(call.run(scratch->script_command(python, "move_packages.py", args))
                   .context("cannot store the packages"));
    report->has_only_packages = true;
    return report;
  }

  // Returns the node_files_stamp from this cluster's first use of the install. As under Ray's
  // agent, a later change to the node's virtualenv does not reach the install.
  Result<std::string> node_files_for(const Install& install) const {
    if (is_preparing()) return node_files_stamp(call, python);
    const Entry note{"node's files for " + install.entry.native(), "", RAYENV_ENTRY_THIS_CLUSTER};
    RAYENV_ASSIGN(folder, call.store_entry(note, [&](const fs::path& empty) -> Status {
      RAYENV_ASSIGN(stamp, node_files_stamp(call, python));
      return write_file(empty / "stamp", stamp);
    }));
    return read_file(folder / "stamp");
  }

  // Returns the install, or a new copy of the node's virtualenv with the install's packages, which
  // needs no network. A copy is needed if the node's virtualenv has changed, as by an upgrade of
  // rayenv, if the install has only packages, or if another cluster may be using it.
  Result<Install> with_node_files(const Install& install) const {
    const auto& report = install.report;
    const bool is_own = installs.is_own(install);
    if (is_own && report.inputs.contains(kClusterInput)) return install;
    RAYENV_ASSIGN(node_files, node_files_for(install));
    if (is_own && report.node_files == node_files && !report.has_only_packages) return install;
    const auto key = join({"on", node_files, install.entry, installs.request().key}, " ");
    const auto fill = [&](const fs::path& empty) -> Status {
      RAYENV_ASSIGN(copied, with_packages_of(install, empty));
      return write_report(empty, copied);
    };
    RAYENV_ASSIGN(entry, call.store_entry({key, installs.label()}, fill));
    return Install{entry, report, key};
  }

  Status make_virtualenv(const Scratch& scratch, const fs::path& entry,
                         bool for_pip = false) const {
    return call
        .run(scratch.script_command(
            python, "make_virtualenv.py",
            {entry / "virtualenv", scratch.root(), for_pip ? "for-pip" : ""}))
        .context("cannot make a virtualenv");
  }

  InstallLayout layout() const { return {"virtualenv/bin/python", {installer.name}}; }

  Result<InstallReport> run_installer(const fs::path& entry,
                                      const std::string& build_digest) const {
    RAYENV_ASSIGN(scratch, Scratch::make(call));
    RAYENV_ASSIGN(node_files, node_files_stamp(call, python));
    RAYENV_TRY(make_virtualenv(*scratch, entry, installer.starts_with_pip));
    Virtualenv venv{call, *scratch, entry, build_digest, installs.request().start_dir};
    RAYENV_TRY(installer.run(venv));
    RAYENV_ASSIGN(report, describe_install(call, *scratch, installs.request(), entry, layout()));
    RAYENV_TRY(check_ray_unchanged(call, report));
    report.has_builds = report.has_builds || venv.has_builds || pip_has_built(*scratch);
    report.node_files = node_files;
    return report;
  }

  Result<InstallReport> with_packages_of(const Install& source, const fs::path& entry) const {
    RAYENV_TRY(call.shelf().status());  // Lets a command in a container see `source`.
    RAYENV_ASSIGN(scratch, Scratch::make(call));
    RAYENV_TRY(make_virtualenv(*scratch, entry));
    Strings args{source.report.has_builds ? "copy-with-extras" : "copy",
                 source.entry / "virtualenv", entry / "virtualenv"};
    append(args, source.report.records);
    RAYENV_TRY(call.run(scratch->script_command(python, "move_packages.py", args))
                   .context("cannot copy the stored packages"));
    copy_compile_list(source.entry, entry);
    if (!source.report.has_only_packages && !installs.is_own(source)) {
      RAYENV_TRY(existing_entry(call, source.key, RAYENV_ENTRY_UNCHANGED)
                     .status()
                     .context("another cluster wrote to its install during the copy"));
    }
    return source.report;
  }

  Result<InstallReport> complete_copy_of(const Install& source, const fs::path& entry) const {
    RAYENV_ASSIGN(node_files, node_files_stamp(call, python));
    RAYENV_ASSIGN(report, with_packages_of(source, entry));
    report.node_files = node_files;
    report.has_only_packages = false;
    return report;
  }

  // Returns the install that rayenv 0.1.0 stored. Its virtualenv holds only the installed packages,
  // layered on the node's packages.
  Result<Install> find_legacy_install() const {
    RAYENV_ASSIGN(request, request_for(call, installer, python, KeyFormat::kFirstRelease));
    RAYENV_ASSIGN(install, installs.find_legacy(request.key, layout()));
    RAYENV_ASSIGN(shelf, call.shelf());
    auto& report = install.report;
    report.has_builds = report.has_builds || shelf_has_build_of(shelf, report.records);
    report.has_only_packages = true;
    return install;
  }

  const Call& call;
  const Installer& installer;
  const Strings& python;
  const Installs& installs;
};

}  // namespace

Status Virtualenv::pip(const Strings& args) const {
  return run_pip(call, scratch, {{python()}, args, entry, build_digest, start_dir})
      .context("`pip " + args.front() + "` failed");
}

Result<fs::path> Virtualenv::write_requirements(Strings lines) const {
  // An installer resolves -r and -c paths relative to the file written here, which is not in the
  // user's folder. So those paths are made absolute.
  for (auto& line : lines) {
    const auto words = words_of(line);
    if (start_dir.empty() || words.size() != 2 ||
        !contains({"-r", "--requirement", "-c", "--constraint"}, words[0])) {
      continue;
    }
    if (fs::exists(start_dir / words[1])) line = words[0] + " " + (start_dir / words[1]).string();
  }
  const auto file = scratch.root() / "rayenv-requirements.txt";
  RAYENV_TRY(write_file(file, join(lines, "\n") + "\n"));
  return file;
}

Status use_virtualenv(const Call& call, const Installer& installer) {
  RAYENV_ASSIGN(python, base_python(call));
  const auto find_or_build = [&]() -> Result<Install> {
    RAYENV_ASSIGN(request, request_for(call, installer, python, KeyFormat::kCurrent));
    RAYENV_ASSIGN(installs,
                  Installs::open(call, label_of(installer.spec.packages), request, python));
    const VirtualenvSetup setup{call, installer, python, installs};
    RAYENV_ASSIGN(stored, setup.find_or_build());
    return setup.with_node_files(stored);
  };
  RAYENV_ASSIGN(install, install_of_job(call, installer.name, python, find_or_build));
  const auto root = install.entry / "virtualenv";
  RAYENV_TRY(compile_later(call, {root / "bin/python"}, install.entry,
                           root / install.report.packages_dir));
  return activate(call, root);
}

}  // namespace rayenv::shared
