// `view`: the web server, and who may use it.
#include <httplib.h>
#include <openssl/crypto.h>
#include <sys/resource.h>

#include "cli/commands.hpp"
#include "cli/listing.hpp"
#include "cli/signals.hpp"
#include "control/credentials.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "view/page.hpp"
#include "view/preview.hpp"

namespace framecast::view {
namespace {

using httplib::Request;
using httplib::Response;

// Another site can point a name of its own at loopback, so only these are trusted.
bool names_loopback(const std::string& host) {
  static const std::regex loopback(R"((localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]{1,5})?)");
  return host.size() < 64 && std::regex_match(host, loopback);
}

/// Decides who gets streams and frames. The page's own files hold no secret.
class Gate {
 public:
  explicit Gate(const cli::ViewArguments& arguments)
      : named_(arguments.listen),
        credential_(arguments.token_file.empty() ? ""
                                                 : "Bearer " + control::read_token(arguments.token_file)) {}

  /// Returns false once it has refused.
  bool admits(const Request& request, Response& response) const {
    const auto refuse = [&](int status, const char* why) {
      response.status = status;
      response.set_content(why, "text/plain");
      return false;
    };
    if (request.method != "GET") return refuse(405, "only GET is served");
    const std::string host = request.get_header_value("Host");
    if (credential_.empty() && host != named_ && !names_loopback(host))
      return refuse(403, "open this page as localhost or 127.0.0.1, or give it a token");
    if (!request.path.starts_with("/api/")) return true;
    const std::string site = request.get_header_value("Sec-Fetch-Site");
    const std::string origin = request.get_header_value("Origin");
    if ((!site.empty() && site != "same-origin" && site != "none") ||
        (!origin.empty() && !origin.ends_with("//" + host)))
      return refuse(403, "another site's page may not read this");
    const std::string given = request.get_header_value("Authorization");
    if (!credential_.empty() && (given.size() != credential_.size() ||
                                 CRYPTO_memcmp(given.data(), credential_.data(), given.size()) != 0))
      return refuse(401, "this view needs its token");
    return true;
  }

 private:
  std::string named_;
  std::string credential_;
};

std::optional<std::size_t> number_in(const Request& request, const char* name) {
  std::size_t number = 0;
  return engine::parse_whole(request.get_param_value(name), number) ? std::optional(number) : std::nullopt;
}

void answer_with_frame(Watcher& watcher, const Request& request, Response& response) {
  const auto number = [&](const char* name, std::size_t otherwise) {
    return number_in(request, name).value_or(otherwise);
  };
  const auto [shot, ending] = watcher.look(request.get_param_value("stream"), request.get_param_value("page"),
                                           request.has_param("paused"));
  if (!shot) {
    if (!ending.empty()) throw Error(ErrorCode::failed, ending);
    response.status = 204;
    return;
  }
  Wish wish{request.get_param_value("mode"),
            {number("x", 0), number("y", 0), number("width", SIZE_MAX), number("height", SIZE_MAX)},
            number("columns", 512),
            number("rows", 512),
            std::nullopt,
            number_in(request, "has") != shot->number};
  if (request.has_param("px")) wish.pixel = {number("px", 0), number("py", 0)};
  response.set_content(preview_of(*shot, ending, wish), "application/octet-stream");
}

template <class Answer>
httplib::Server::Handler telling_errors(Answer answer) {
  return [answer](const Request& request, Response& response) {
    try {
      answer(request, response);
    } catch (const std::exception& error) {
      response.status = 400;
      response.set_content(error.what(), "text/plain; charset=utf-8");
    }
  };
}

std::unique_ptr<httplib::Server> make_server(const cli::ViewArguments& arguments) {
  if (arguments.certificate.empty()) return std::make_unique<httplib::Server>();
  control::Tls tls;
  tls.read_certificate(arguments.certificate);
  tls.read_key(arguments.key);
  control::check_identity(tls);
  auto server = std::make_unique<httplib::SSLServer>(arguments.certificate.c_str(), arguments.key.c_str());
  engine::refuse_if(!server->is_valid(),
                    "OpenSSL refuses the page's certificate or key; make a stronger one");
  SSL_CTX_set_min_proto_version(server->ssl_context(), TLS1_2_VERSION);
  return server;
}

void add_routes(httplib::Server& server, const Gate& gate, Watcher& watcher) {
  server.set_default_headers(
      {{"Content-Security-Policy",
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
       {"Cross-Origin-Resource-Policy", "same-origin"},
       {"X-Content-Type-Options", "nosniff"},
       {"Cache-Control", "no-store"}});
  server.set_pre_routing_handler([&](const Request& request, Response& response) {
    using enum httplib::Server::HandlerResponse;
    return gate.admits(request, response) ? Unhandled : Handled;
  });
  for (const PageFile& file : page_files()) {
    server.Get(file.path, [&](const Request&, Response& response) {
      response.set_content(file.text.data(), file.text.size(), file.type);
    });
  }
  server.Get("/api/streams", telling_errors([&](const Request&, Response& response) {
               response.set_content(files::to_text({{"streams", cli::list_streams(watcher.streams())},
                                                    {"named", watcher.named()}}),
                                    "application/json");
             }));
  server.Get("/api/frame", telling_errors(std::bind_front(answer_with_frame, std::ref(watcher))));
}

// Gives the port.
std::uint16_t bind_to(httplib::Server& server, const engine::Address& address) {
  server.set_tcp_nodelay(true);
  server.set_keep_alive_max_count(1000);
  server.set_keep_alive_timeout(2);
  server.new_task_queue = [] { return new httplib::ThreadPool(32); };
  // The library's own choice would let two servers share a port.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  const int port = address.port == 0
                       ? server.bind_to_any_port(address.host())
                       : (server.bind_to_port(address.host(), address.port) ? address.port : -1);
  if (port < 0) {
    engine::fail(ErrorCode::system,
                 "cannot listen on {}: the port is taken, or the address is not this host's", address.text());
  }
  return static_cast<std::uint16_t>(port);
}

}  // namespace
}  // namespace framecast::view

int framecast::cli::serve_view(const ViewArguments& arguments) {
  using namespace framecast::view;
  engine::Address address = engine::Address::resolve(arguments.listen);
  if (!address.is_loopback() && (arguments.certificate.empty() || arguments.token_file.empty())) {
    engine::fail(ErrorCode::invalid_argument,
                 "beyond loopback, the page needs TLS and a token; give --page-certificate, --page-key and "
                 "--page-token-file, or reach it with ssh -L");
  }
  const Gate gate(arguments);
  const std::unique_ptr<httplib::Server> server = make_server(arguments);
  address.port = bind_to(*server, address);
  catch_signals();
  Watcher watcher(Client::connect(arguments.client), arguments.streams);
  add_routes(*server, gate, watcher);
  std::atomic<bool> stopped = false;
  const std::jthread serving([&] {
    setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), 10);  // Its threads yield to the streams' own.
    server->listen_after_bind();
    stopped = true;
  });
  fmt::print("listening on {}://{}/\n", arguments.certificate.empty() ? "http" : "https", address.text());
  std::fflush(stdout);
  while (!stopped && (stop_signal() == 0 || !server->is_running())) {
    std::this_thread::sleep_for(kSignalCheck);
    watcher.tidy();
  }
  server->stop();
  if (stop_signal() == 0) engine::fail(ErrorCode::system, "cannot accept connections on {}", address.text());
  return exit_status();
}
