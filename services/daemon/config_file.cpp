// The daemon's TOML file.
#include <fmt/format.h>
#include <toml++/toml.h>

#include <set>

#include "daemon/settings.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::daemon {
namespace {

class ConfigFile {
 public:
  ConfigFile(std::filesystem::path path, Settings& settings) : path_(std::move(path)), settings_(settings) {}

  void read() {
    settings_.note_file(path_);
    toml::table root;
    try {
      root = toml::parse(engine::read_text(path_));
    } catch (const toml::parse_error& error) {
      engine::fail(ErrorCode::invalid_argument, "{}: this is not TOML: {}", place(error.source()),
                   engine::printable(error.description()));
    }
    read_table(root, "");
  }

 private:
  [[nodiscard]] std::string place(const toml::source_region& source) const {
    return fmt::format("{}:{}", engine::printable(path_.string()), source.begin.line);
  }

  [[noreturn]] void refuse(const toml::node& node, std::string_view key, std::string_view why) const {
    engine::fail(ErrorCode::invalid_argument, "{}: {}: {}", place(node.source()), engine::printable(key),
                 why);
  }

  // What may stand in a section, or at the top.
  static std::set<std::string> keys_in(const std::string& section) {
    std::set<std::string> keys;
    if (section.empty()) keys.insert("[[client]]");
    for (const Setting& setting : all_settings()) {
      if (!setting.key.starts_with(section)) continue;
      const std::string rest = setting.key.substr(section.size());
      const std::size_t dot = rest.find('.');
      keys.insert(dot == std::string::npos ? rest : "[" + rest.substr(0, dot) + "]");
    }
    return keys;
  }

  void read_table(const toml::table& table, const std::string& section) {
    const std::set<std::string> allowed = keys_in(section);
    for (const auto& [name, node] : table) {
      const std::string key = section + std::string(name.str());
      const auto setting = std::ranges::find(all_settings(), key, &Setting::key);
      if (setting != all_settings().end()) {
        setting->apply(settings_, text_of(node, key, setting->kind), place(node.source()) + ": " + key);
      } else if (key == "client") {
        if (!node.is_array_of_tables()) refuse(node, key, "it must be tables, each headed [[client]]");
        for (const toml::node& client : *node.as_array()) read_client(*client.as_table());
      } else if (key.find('[') == std::string::npos && allowed.contains("[" + key + "]")) {
        if (!node.is_table()) refuse(node, key, fmt::format("it must be a table, headed [{}]", key));
        read_table(*node.as_table(), key + ".");
      } else {
        refuse(node, key, fmt::format("unknown key; those allowed here are {}", fmt::join(allowed, ", ")));
      }
    }
  }

  [[nodiscard]] std::vector<std::string> list_of(const toml::node& node, const std::string& key) const {
    const toml::array* array = node.as_array();
    if (array == nullptr || (!array->empty() && !array->is_homogeneous<std::string>())) {
      refuse(node, key, R"(it must be a list of strings, such as ["a", "b"])");
    }
    std::vector<std::string> items;
    for (const toml::node& item : *array) items.push_back(item.as_string()->get());
    return items;
  }

  [[nodiscard]] std::string text_of(const toml::node& node, const std::string& key,
                                    Setting::Kind kind) const {
    if (kind == Setting::Kind::list) return fmt::format("{}", fmt::join(list_of(node, key), ","));
    if (kind == Setting::Kind::flag) {
      if (!node.is_boolean()) refuse(node, key, "it must be true or false, with no quotes");
      return fmt::to_string(node.as_boolean()->get());
    }
    if (kind == Setting::Kind::number) {
      if (!node.is_integer()) refuse(node, key, "it must be a whole number, with no quotes");
      return fmt::to_string(node.as_integer()->get());
    }
    if (!node.is_string()) refuse(node, key, "it must be a string, in quotes");
    const std::string& text = node.as_string()->get();
    return kind == Setting::Kind::file ? (path_.parent_path() / text).string() : text;
  }

  void read_client_key(control::Principal& client, const std::string& name, const toml::node& node) const {
    const std::string key = "client." + name;
    const std::map<std::string, std::vector<std::string>*> rights{
        {"publish", &client.publish}, {"subscribe", &client.subscribe}, {"observe", &client.observe}};
    std::string token_file;
    if (name == "name") {
      client.name = text_of(node, key, Setting::Kind::text);
    } else if (name == "token_file") {
      token_file = settings_.note_file(text_of(node, key, Setting::Kind::file));
    } else if (rights.contains(name)) {
      *rights.at(name) = list_of(node, key);
    } else {
      refuse(node, key, "unknown key; those allowed here are name, observe, publish, subscribe, token_file");
    }
    try {
      if (name == "token_file") client.token = control::read_token(token_file);
      if (rights.contains(name)) std::ranges::for_each(*rights.at(name), control::check_pattern);
    } catch (const Error& error) {
      refuse(node, key, error.what());
    }
  }

  void read_client(const toml::table& table) {
    control::Principal client;
    for (const auto& [name, node] : table) read_client_key(client, std::string(name.str()), node);
    if (client.name.empty()) refuse(table, "client", "it needs a name");
    for (const control::Principal& other : settings_.server.clients) {
      if (other.name != client.name && (client.token.empty() || other.token != client.token)) continue;
      refuse(table, "client",
             fmt::format("it has the name or the token of the earlier client {}; each needs its own",
                         engine::quote(other.name)));
    }
    if (client.token.empty()) settings_.origins["client.name"] = place(table.source());
    settings_.server.clients.push_back(std::move(client));
  }

  std::filesystem::path path_;
  Settings& settings_;
};

}  // namespace

void read_config_file(const std::filesystem::path& path, Settings& settings) {
  ConfigFile(path, settings).read();
}

}  // namespace framecast::daemon
