#include "plugins/shared/keys/requirements.h"
#include "agent/base/environ.h"
#include "plugins/container/run_options.h"
#include "plugins/shared/commands/shell.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  const shared::Variables variables{{"A", "${B} $A"}, {"B", ""}};
  for (const auto& line : shared::logical_lines(input)) {
    expect(!line.empty() && line.find('\n') == std::string::npos, "a line is one line");
    (void)shared::named_variables(line);
    const auto requirement = shared::Requirement::parse(shared::expand_names(line, variables));
    expect(to_lower(requirement.name) == requirement.name, "a name is in its normal form");
  }
  std::string quoted = "'";
  for (const char c : input) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  expect(shared::plain_words(quoted + "'") == Strings{input}, "quoted text stays one word");
  (void)shared::plain_words(input);
  expect(agent::expand_references(input, {{"A", input}}, 100).size() <= 101,
         "expansion is bounded");
  if (const auto options = container::RunOptions::parse(split(input, '|'), variables, "options");
      options.ok()) {
    (void)options->for_run();
    (void)options->values({"-v", "--volume"});
  }
}

}  // namespace rayenv
