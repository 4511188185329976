#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>

#include "control/grpc/dialler.hpp"

namespace framecast::control {

inline constexpr std::string_view kOutage = "etcd is out of reach";

/// A client of etcd. Thread-safe. Every call blocks, and throws `unreachable` or, if etcd is full,
/// `exhausted`.
class Etcd : Immovable {
 public:
  using Revision = std::int64_t;
  using Lease = std::int64_t;

  struct Entry {
    std::string key{};
    std::optional<std::string> value{};  ///< Absent once the key is deleted.
    Lease lease = 0;
    Revision revision = 0;
  };
  /// No key that starts with `prefix` has been put since `revision`. Zero means that there is none.
  struct Unchanged {
    std::string prefix;
    Revision revision;
  };

  explicit Etcd(std::unique_ptr<Dialler> dialler)
      : dialler_(std::move(dialler)), channel_(dialler_->dial()) {}

  /// Later calls go to the next of etcd's members.
  void move_on();

  Lease grant(Duration term);
  /// Returns false if the lease has run out.
  bool renew(Lease lease);
  /// All keys that start with `prefix`, as of the revision.
  std::pair<std::vector<Entry>, Revision> read(const std::string& prefix);
  /// Makes all the changes at one revision, or none unless every condition holds.
  std::optional<Revision> commit(const std::vector<Unchanged>& conditions, const std::vector<Entry>& changes);
  /// Passes on the changes `after` a revision, whole revisions at a time. Ends only by throwing, as on
  /// `stop`.
  [[noreturn]] void follow(const std::string& prefix, Revision after, const std::stop_token& stop,
                           const std::function<void(const std::vector<Entry>&)>& accept);

 private:
  Dialler::Channel channel();
  [[noreturn]] static void raise(const grpc::Status& status);

  std::unique_ptr<Dialler> dialler_;
  std::mutex mutex_;
  Dialler::Channel channel_;
};

}  // namespace framecast::control
