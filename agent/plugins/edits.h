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

  // A wrapper or a variable from an enclose hook.
  Status add_to_enclosure(Edit edit);

  const std::vector<Edit>& list() const { return list_; }
  const std::vector<Edit>& enclosure() const { return enclosure_; }
  // If so, the process that starts is the enclosure's wrapper, which applies the other edits
  // itself.
  bool enclosed() const;
  // The edits that apply to the process that starts.
  const std::vector<Edit>& outermost() const { return enclosed() ? enclosure_ : list_; }

  // What a worker's process starts with: the variables, in the order they were set, and then the
  // path entries.
  Environ worker_env(const Environ& base) const;
  // What a setup command gets: the setup-only variables, then the others, and no path entries.
  Environ setup_env(Environ base) const;

  // Empty when no plugin set it.
  std::string cwd() const { return enclosed() ? "" : single(RAYENV_EDIT_CWD).value; }
  std::string entrypoint() const { return single(RAYENV_EDIT_ENTRYPOINT).value; }
  Strings interpreter() const { return single(RAYENV_EDIT_INTERPRETER).args; }
  Strings class_path() const;
  // All wrappers as one prefix: the latest outermost unless it is inner, then the enclosure.
  Strings wrapper() const;
  // The wrappers and then the interpreter, which is `node_python` unless a plugin set one.
  Strings python_command(const std::string& node_python) const;

  // The JSON that rayenv_host.get_launch gives.
  std::string describe(const Environ& base) const;

 private:
  using Slot = std::pair<uint32_t, std::string>;

  const Edit& single(uint32_t kind) const;
  void set_variables(Environ& variables, bool setup_only) const;

  std::vector<Edit> list_;
  std::vector<Edit> enclosure_;
  std::map<Slot, size_t> singles_;  // What has one value, and its place in list_.
};

}  // namespace rayenv::agent
