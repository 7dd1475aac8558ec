// The Python on which an env's packages are installed.
#pragma once

#include "keys/install_key.h"

namespace rayenv::shared {

// Runs a Python whose last line of output is JSON. A .pth file or sitecustomize may print first.
Result<Json> ask_python(const Call& call, const Command& command);

// The interpreter that earlier plugins chose, such as an image's, or else the node's.
Result<Strings> python_so_far(const Call& call);
// The same, for installing with.
Result<Strings> base_python(const Call& call);

// A key that covers the job's variables, that interpreter, and the packages that it has.
Result<InstallKey> key_for_python(const Call& call, const Strings& python, KeyFormat format);

// Changes with any installed file of that interpreter's virtualenv. "" if it is in none, or in an
// image.
Result<std::string> node_files_stamp(const Call& call, const Strings& python);

}  // namespace rayenv::shared
