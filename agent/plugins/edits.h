// The plugins' edits to a launch, and the one place where they are merged.
#pragma once

#include <rayenv/result.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

// See rayenv_edit.
struct Edit {
  std::string owner;
  uint32_t kind = 0;
  uint32_t flags = 0;
  std::string name = {};
  std::string value = {};
  Strings args = {};
};

class Edits {
 public:
  // Fails for a malformed edit, and for one that conflicts with another plugin's.
  Status add(Edit edit);

  // Adds a wrapper or a variable from an enclose hook.
  Status add_to_enclosure(Edit edit);

  const std::vector<Edit>& list() const { return list_; }
  const std::vector<Edit>& enclosure() const { return enclosure_; }
  // True if the process that starts is the enclosure's wrapper, which applies the other edits.
  bool enclosed() const;
  // Returns the edits that apply to the process that starts.
  const std::vector<Edit>& outermost() const { return enclosed() ? enclosure_ : list_; }

  // Returns a worker's variables. Values are set in order, and then path entries are prepended.
  Environ worker_env(const Environ& base) const;
  // Returns a setup command's variables. Setup-only values are set first, and then the other
  // values. Path entries are left out.
  Environ setup_env(Environ base) const;

  // These three return an empty value if no plugin set one.
  std::string cwd() const { return enclosed() ? "" : single(RAYENV_EDIT_CWD).value; }
  std::string entrypoint() const { return single(RAYENV_EDIT_ENTRYPOINT).value; }
  Strings interpreter() const { return single(RAYENV_EDIT_INTERPRETER).args; }
  Strings class_path() const;
  // Returns all wrappers as one command prefix. A later wrapper goes outside the earlier wrappers
  // unless it has RAYENV_EDIT_INNER. The enclosure's wrapper is outermost.
  Strings wrapper() const;
  // Returns the wrappers and then the interpreter, which defaults to `node_python`.
  Strings python_command(const std::string& node_python) const;

  // Returns the JSON for rayenv_host.get_launch.
  std::string describe(const Environ& base) const;

 private:
  using Slot = std::pair<uint32_t, std::string>;

  const Edit& single(uint32_t kind) const;
  void set_variables(Environ& variables, bool setup_only) const;

  std::vector<Edit> list_;
  std::vector<Edit> enclosure_;
  std::map<Slot, size_t> singles_;  // The index in list_ of each single-valued edit.
};

}  // namespace rayenv::agent
