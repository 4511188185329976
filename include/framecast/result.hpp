#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "framecast/core/error.hpp"

namespace framecast {

/// How long a call may wait.
using Timeout = std::chrono::nanoseconds;
/// No limit.
inline constexpr Timeout kForever = Timeout::max();

/// How a wait ended.
enum class Outcome : std::uint8_t {
  ok,
  timed_out,  ///< Nothing yet. For a publisher that waits for a slot, this is back-pressure.
  ended,      ///< The stream is over, or this handle was closed.
  failed,     ///< The stream broke, and stays broken. `message()` says why.
};

constexpr std::string_view to_string(Outcome outcome) {
  switch (outcome) {
    case Outcome::timed_out: return "timed_out";
    case Outcome::ended: return "ended";
    case Outcome::failed: return "failed";
    case Outcome::ok: break;
  }
  return "ok";
}

/// What a wait gives: a value, or the reason that there is none.
template <class T = std::monostate>
class [[nodiscard]] Result {
 public:
  explicit Result(T value) : value_(std::move(value)) {}
  explicit Result(Outcome outcome, std::string message = {}, ErrorCause cause = ErrorCause::other)
      : outcome_(outcome), cause_(cause), message_(std::move(message)) {}

  /// Whether it has a value.
  explicit operator bool() const { return outcome_ == Outcome::ok; }
  /// How the wait ended.
  [[nodiscard]] Outcome outcome() const { return outcome_; }
  /// Why it `failed`. After `timed_out`, what it waited for, where that is not plain.
  [[nodiscard]] const std::string& message() const { return message_; }
  /// Narrows some outcomes down.
  [[nodiscard]] ErrorCause cause() const { return cause_; }
  /// The same lack of a value, for a caller that would have given another type.
  template <class Other = std::monostate>
  Result<Other> retyped() const {
    return Result<Other>(outcome_, message_, cause_);
  }

  /// Throws an Error with the outcome as its code, unless that is `ok`.
  void check() const {
    if (!*this) throw absent();
  }

  /// The value. `*` and `->` throw as `check` does if there is none.
  const T& operator*() const& { return value_ ? *value_ : throw absent(); }
  T& operator*() & { return value_ ? *value_ : throw absent(); }
  T operator*() && { return std::move(**this); }
  const T* operator->() const { return &**this; }
  T* operator->() { return &**this; }

 private:
  [[nodiscard]] Error absent() const {
    if (outcome_ == Outcome::failed) return {ErrorCode::failed, message_, cause_};
    if (outcome_ == Outcome::ended) return {ErrorCode::ended, "the stream has ended"};
    return {ErrorCode::timed_out, "the wait timed out" + (message_.empty() ? "" : ": " + message_), cause_};
  }

  std::optional<T> value_;
  Outcome outcome_ = Outcome::ok;
  ErrorCause cause_ = ErrorCause::other;
  std::string message_;
};

}  // namespace framecast
