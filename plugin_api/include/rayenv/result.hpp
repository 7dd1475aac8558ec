// Errors as values.
#pragma once

#include <rayenv/plugin.h>

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace rayenv {

// Success, or a code and a message. A message is lower case and gives the action, the object and
// the cause.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(rayenv_code code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == RAYENV_OK; }
  rayenv_code code() const { return code_; }
  const std::string& message() const { return message_; }

  // Puts `what: ` in front of an error's message.
  Status context(std::string_view what) const {
    return ok() ? *this : Status(code_, std::string(what) + ": " + message_);
  }
  // Appends a "hint:" line, which tells the user what to do, to an error's message.
  Status hint(std::string_view advice) const {
    return ok() ? *this : Status(code_, message_ + "\nhint: " + std::string(advice));
  }

 private:
  rayenv_code code_ = RAYENV_OK;
  std::string message_;
};

inline Status error(std::string message) { return {RAYENV_FAILED, std::move(message)}; }

// Returns the error `action: <errno's text>`. A missing file gives the code RAYENV_NOT_FOUND.
inline Status system_error(std::string_view action, int number = errno) {
  return {number == ENOENT ? RAYENV_NOT_FOUND : RAYENV_FAILED,
          std::string(action) + ": " + std::generic_category().message(number)};
}

// Holds either a value or an error.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status status) : status_(std::move(status)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }
  T value_or(T fallback) const { return value_.value_or(std::move(fallback)); }
  T& operator*() { return value_.value(); }
  const T& operator*() const { return value_.value(); }
  T* operator->() { return &value_.value(); }
  const T* operator->() const { return &value_.value(); }

 private:
  std::optional<T> value_;
  Status status_;
};

}  // namespace rayenv

// Returns from the function if the Status is an error.
#define RAYENV_TRY(...)                                                                            \
  do {                                                                                             \
    if (::rayenv::Status rayenv_status = (__VA_ARGS__); !rayenv_status.ok()) return rayenv_status; \
  } while (false)

// Declares `name` as the Result's value, or returns its error.
#define RAYENV_ASSIGN(name, ...)                          \
  auto name##_result = (__VA_ARGS__);                     \
  if (!name##_result.ok()) return name##_result.status(); \
  auto& name = *name##_result  // NOLINT(bugprone-macro-parentheses): a declarator
