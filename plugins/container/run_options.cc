#include "run_options.h"

namespace rayenv::container {
namespace {

constexpr auto kNone = std::string::npos;
constexpr const char* kSpace = " \t\n";

std::string flag_of(const std::string& word) { return word.substr(0, word.find('=')); }

// Returns whether the item starts with a flag whose value may be any text.
bool has_free_text(const std::string& item) {
  return item.starts_with("-e") ||
         contains({"--env", "--label", "-l", "--annotation", "--health-cmd"}, flag_of(item));
}

// rayenv watches `podman run` to learn of the worker's death, so podman must stay in the
// foreground. Returns the word without its detach flag, or nullopt if the word is only that flag.
std::optional<std::string> without_detach(std::string word) {
  if (contains({"--detach", "-d"}, flag_of(word))) return {};
  if (word.starts_with('-') && word.find_first_not_of("dit", 1) == kNone) std::erase(word, 'd');
  return word;
}

Result<Strings> split_item(const std::string& item, bool ray_splits) {
  const bool is_several = item.find_first_of(kSpace) < item.find('=') ||
                          (item.find(" --") != kNone && (ray_splits || !has_free_text(item)));
  if (!item.starts_with('-') || !is_several) return Strings{item};
  Strings words;
  char quote = 0;
  bool between = true;
  for (const char c : item) {
    if (quote == 0 && std::string_view(kSpace).find(c) != kNone) {
      between = true;
      continue;
    }
    if (std::exchange(between, false)) words.emplace_back();
    if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += quote == '\'' && c == '$' ? "$$" : std::string(1, c);
    }
  }
  if (quote == 0) return words;
  return error("has a quote that is not closed").hint("give the flag and its value as two items");
}

Result<std::string> expand(std::string_view word, const Variables& variables) {
  std::string out;
  for (size_t at = 0; (at = word.find('$')) != kNone;) {
    out += word.substr(0, at);
    word.remove_prefix(at + 1);
    const size_t brace = word.starts_with('{') ? 1 : 0;
    size_t end = brace;
    while (end < word.size() &&
           (std::isalpha(static_cast<unsigned char>(word[end])) != 0 || word[end] == '_' ||
            (end > brace && std::isdigit(static_cast<unsigned char>(word[end])) != 0))) {
      ++end;
    }
    if (brace != 0 && (end == brace || !word.substr(end).starts_with('}'))) {
      return error("has a ${ that does not start a valid ${NAME}")
          .hint("write $$ for a dollar sign");
    }
    if (end == 0) {
      out += '$';
      if (word.starts_with('$')) word.remove_prefix(1);
      continue;
    }
    const auto found = variables.find(std::string(word.substr(brace, end - brace)));
    if (found != variables.end()) out += found->second;
    word.remove_prefix(end + brace);
  }
  return out += word;
}

}  // namespace

Result<RunOptions> RunOptions::parse(const Strings& items, const Variables& variables,
                                     const std::string& path, bool ray_splits) {
  RunOptions options;
  for (size_t i = 0; i < items.size(); ++i) {
    const auto blame = [&](const Status& status) {
      return error(path + "[" + std::to_string(i) + "] " + status.message());
    };
    if (items[i].find('\0') != kNone) return blame(error("holds a NUL byte"));
    const auto words = split_item(items[i], ray_splits);
    if (!words.ok()) return blame(words.status());
    for (const auto& written : *words) {
      const auto kept = without_detach(written);
      if (!kept) continue;
      const auto& word = *kept;
      const auto expanded = expand(word, variables);
      if (!expanded.ok()) return blame(expanded.status());
      const bool attached =
          word.size() > 2 && word[2] != '=' && contains({"-e", "-m", "-v"}, word.substr(0, 2));
      if (attached) {
        append(options.words_, {expanded->substr(0, 2), expanded->substr(2)});
      } else if (!word.empty() || !options.words_.empty()) {
        options.words_.push_back(*expanded);
      }
    }
  }
  if (!options.words_.empty() && !options.words_[0].starts_with('-')) {
    return error(path + " must start with a flag of `podman run`");
  }
  if (!contains(options.words_, "--")) return options;
  return error(path + " cannot have --").hint("give only flags of `podman run`");
}

Strings RunOptions::select(Use use) const {
  const Strings kOnlyPull{"--authfile", "--cert-dir", "--creds", "--tls-verify"};
  const Strings kPullAndRun{"--arch", "--os", "--platform", "--variant"};
  // Each of these flags identifies one container, or says what happens after its exit.
  const Strings kOnlyWorker{"--name",           "--replace", "--cidfile", "--pidfile",
                            "--conmon-pidfile", "--restart", "--rmi"};
  const Strings kWithoutValue{"--tls-verify", "--replace", "--rmi"};
  Strings chosen;
  for (size_t i = 0; i < words_.size(); ++i) {
    const auto flag = flag_of(words_[i]);
    const bool pulls = contains(kOnlyPull, flag) || contains(kPullAndRun, flag);
    const bool runs = !contains(kOnlyPull, flag) && flag != "--pull" &&
                      (use == Use::kWorker || !contains(kOnlyWorker, flag));
    const bool wanted = use == Use::kPull ? pulls : runs;
    const bool value_follows = (pulls || !runs) && flag == words_[i] &&
                               !contains(kWithoutValue, flag) && i + 1 < words_.size();
    if (wanted) chosen.push_back(words_[i]);
    if (value_follows) ++i;
    if (value_follows && wanted) chosen.push_back(words_[i]);
  }
  return chosen;
}

Strings RunOptions::values(const Strings& flags) const {
  Strings found;
  for (size_t i = 0; i < words_.size(); ++i) {
    const auto flag = flag_of(words_[i]);
    if (!contains(flags, flag)) continue;
    if (flag != words_[i]) {
      found.push_back(words_[i].substr(flag.size() + 1));
    } else if (i + 1 < words_.size()) {
      found.push_back(words_[++i]);
    }
  }
  return found;
}

std::string RunOptions::first_of(const Strings& flags) const {
  for (const auto& word : words_) {
    if (contains(flags, flag_of(word))) return flag_of(word);
  }
  return "";
}

}  // namespace rayenv::container
