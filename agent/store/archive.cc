#include "agent/store/archive.h"

#include <rayenv/value.hpp>

#include "agent/base/installation.h"
#include "agent/base/process.h"

namespace rayenv::agent {

Status unpack_archive(const UnpackRequest& request) {
  const ProcessSpec spec{{request.python, "-I", "-S", installation_root() / "_fetch/unpack.py",
                          request.archive, request.folder, request.strip_top ? "strip" : "whole"},
                         node_environ(),
                         {}};
  std::string output;
  RAYENV_TRY(run_process(
      spec, request.stop, [](std::string_view) {}, &output));
  const auto json = Json::parse(output, nullptr, false);
  const Value answer(json, "the unpacker's answer");
  if (const auto cause = answer["error"].string(); cause.ok()) return error(*cause);
  RAYENV_ASSIGN(notice, answer["notice"].string());
  if (!notice.empty()) request.notify(notice);
  return {};
}

}  // namespace rayenv::agent
