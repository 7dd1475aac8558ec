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
  // older ones, "--flag value" is split first, at spaces outside quotes.
  static Result<RunOptions> parse(const Strings& items, const Variables& variables,
                                  const std::string& path);

  // For `podman run` of an image that is already there.
  Strings for_run() const { return select(false); }
  // Those that are about getting the image.
  Strings for_pull() const { return select(true); }
  // The values that these flags are given.
  Strings values(const Strings& flags) const;
  // The first of these flags that is given, or "".
  std::string first_of(const Strings& flags) const;

 private:
  Strings select(bool for_pull) const;

  Strings words_;
};

}  // namespace rayenv::container
