#pragma once

// What the daemon can be told. Each setting has a key in the file, a variable and a flag, and the last wins.

#include <filesystem>
#include <span>

#include "control/grpc/etcd_store.hpp"
#include "control/grpc/server.hpp"

namespace framecast::daemon {

/// Differs whenever the file has been changed or replaced.
std::string state_of_file(const std::string& path);

struct Settings {
  control::Server::Options server{.listen = engine::Address::resolve(control::kDefaultAddress)};
  std::optional<engine::Address> metrics{};
  bool public_metrics = false;
  bool insecure = false;
  std::string log_level = "info";
  control::Network network{};
  control::EtcdOptions etcd{};
  std::map<std::string, std::string> origins{};  ///< By key: where each was last set.
  std::map<std::string, std::string> texts{};    ///< By key: what to.
  std::map<std::string, std::string> files{};  ///< All that have been read, each with its state before that.

  /// Gives its argument.
  const std::string& note_file(const std::string& path) {
    return files.try_emplace(path, state_of_file(path)).first->first;
  }

  /// Throws `invalid_argument`, naming where `key` was set.
  [[noreturn]] void refuse(const std::string& key, std::string_view why) const;
  /// Throws if they contradict each other, or are unsafe. Warns if anyone may come in.
  void check() const;
};

struct Setting {
  enum class Kind : std::uint8_t { text, file, flag, number, list };

  std::string key;  ///< Such as tls.client_ca.
  Kind kind;
  const char* form;  ///< For the help.
  const char* help;
  /// Throws, saying what is allowed. A list has commas between its items.
  void (*parse)(Settings& settings, const std::string& text);

  [[nodiscard]] std::string flag() const;
  [[nodiscard]] std::string variable() const;
  /// `origin` is a file and a line, a variable or a flag.
  void apply(Settings& settings, const std::string& text, const std::string& origin) const;
};

std::span<const Setting> all_settings();

/// Throws, naming the file, the line and what is allowed.
void read_config_file(const std::filesystem::path& path, Settings& settings);
/// Throws also for a variable that is the daemon's by its name, and yet no setting.
void read_variables(Settings& settings);

}  // namespace framecast::daemon
