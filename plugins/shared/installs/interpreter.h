// Finds and describes the Python interpreter for which an env's packages are installed.
#pragma once

#include "keys/install_key.h"

namespace rayenv::shared {

// Runs Python and parses its last line as JSON, since a .pth file or sitecustomize may print first.
Result<Json> ask_python(const Call& call, const Command& command);

// Returns the interpreter that earlier plugins chose, such as an image's, or else the node's.
Result<Strings> python_so_far(const Call& call);
// Returns the interpreter for installers: RAYENV_FACT_INSTALL_PYTHON if set, else python_so_far.
Result<Strings> base_python(const Call& call);

// Returns a key that covers the job's variables, `python`, and the packages that `python` has.
Result<InstallKey> key_for_python(const Call& call, const Strings& python, KeyFormat format);

// Returns a text that changes with any installed file in the virtualenv of `python`. Returns "" if
// `python` is not in a virtualenv, or is in an image.
Result<std::string> node_files_stamp(const Call& call, const Strings& python);

}  // namespace rayenv::shared
