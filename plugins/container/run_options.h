// The job's own arguments for `podman run`.
#pragma once

#include <map>
#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv::container {

using Variables = std::map<std::string, std::string>;

class RunOptions {
 public:
  // As in Ray 2.61, an item is one argument, in which $NAME and ${NAME} expand and $$ is '$'. As in
  // older Ray versions, "--flag value" is split first, at spaces outside quotes. "--env=A=b --init"
  // makes sense either way, and `ray_splits` says whether the node's Ray would have split it.
  static Result<RunOptions> parse(const Strings& items, const Variables& variables,
                                  const std::string& path, bool ray_splits = false);

  // Returns the arguments for a worker's `podman run`, whose image is already on the node.
  Strings for_run() const { return select(Use::kWorker); }
  // Returns the arguments for a container that inspects the image or sets up the env.
  Strings for_setup() const { return select(Use::kSetup); }
  // Returns the arguments for `podman pull`.
  Strings for_pull() const { return select(Use::kPull); }
  // Returns the values given to any of these flags.
  Strings values(const Strings& flags) const;
  // Returns the first of these flags that is given, or "".
  std::string first_of(const Strings& flags) const;

 private:
  enum class Use { kWorker, kSetup, kPull };

  Strings select(Use use) const;

  Strings words_;
};

}  // namespace rayenv::container
