// Code shared by the plugins for Ray's two profiler fields, _nsight and _rocprof_sys.
#pragma once

#include <functional>
#include <rayenv/call.hpp>

namespace rayenv::shared {

// Returns the field's dict, `defaults` for "default", or an empty dict for an empty string.
Result<Json> profiler_settings(const Value& field, const Json& defaults);

// Returns an option's value as text. Quotes around the whole value are removed, because Ray passes
// these values through a shell.
Result<std::string> option_text(const Value& value);

// Returns `-k VALUE` for each one-letter key, and `--key=VALUE` for each other key.
Result<Strings> option_flags(const Value& options);

// Creates and returns the folder for the workers' reports, in the node's log folder.
Result<fs::path> report_folder(const Call& call, const std::string& name);

// Does a trial run of the command that `make_command` returns for a temp folder in `reports`.
Status try_profiler(const Call& call, const fs::path& reports,
                    const std::function<Command(const fs::path&)>& make_command);

}  // namespace rayenv::shared
