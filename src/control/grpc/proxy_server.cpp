#include <thread>

#include "control/client.hpp"
#include "control/grpc/convert.hpp"
#include "control/grpc/proxy_call.hpp"
#include "control/proxy.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/net/unix.hpp"

namespace framecast::control {
namespace {

/// Its client waits for the answer to `connect` before it makes another call.
class Proxy {
 public:
  void serve(engine::Fd socket) {
    ProxyCall call(std::move(socket));
    proxy::Call request;
    if (!call.read(request)) return;
    const std::jthread work([&](const std::stop_token& stop) {
      proxy::Answer answer;
      try {
        carry_out(request, stop, call, answer);
        if (!request.has_watch()) call.write(answer);
      } catch (const Error& error) {
        answer.mutable_failure()->set_code(static_cast<std::uint32_t>(error.code()));
        answer.mutable_failure()->set_cause(static_cast<std::uint32_t>(error.cause()));
        answer.mutable_failure()->set_message(error.what());
        call.write(answer);
      }
      call.hang_up();
    });
    proxy::Call nothing_more;
    call.read(nothing_more);
  }

 private:
  void carry_out(const proxy::Call& request, const std::stop_token& stop, const ProxyCall& call,
                 proxy::Answer& answer) {
    switch (request.kind_case()) {
      case proxy::Call::kConnect: open(request.connect()); break;
      case proxy::Call::kLocate: locate(answer); break;
      case proxy::Call::kEnrol: enrol(request.enrol(), answer); break;
      case proxy::Call::kLeave: control_->leave(request.leave()); break;
      case proxy::Call::kReport: report(request.report(), answer); break;
      case proxy::Call::kList:
        for (const Stream& stream : control_->list(request.list())) pack(stream, *answer.add_streams());
        break;
      case proxy::Call::kWatch:
        control_->watch(request.watch(), stop, [&](const Stream& stream) {
          proxy::Answer news;
          pack(stream, *news.add_streams());
          call.write(news);
          return false;
        });
        break;
      case proxy::Call::KIND_NOT_SET: break;
    }
  }

  void open(const proxy::Connect& given) {
    control_ = connect(given.daemons(), std::chrono::nanoseconds(given.timeout_ns()),
                       {{given.authority(), given.certificate(), given.key(), given.authority_file(),
                         given.certificate_file(), given.key_file()},
                        given.token(),
                        given.token_file()});
  }

  void locate(proxy::Answer& answer) const {
    const engine::Address address = control_->address();
    answer.set_address(&address, sizeof address);
    answer.set_name(control_->name());
  }

  void enrol(const proxy::Enrol& given, proxy::Answer& answer) const {
    Enrolment enrolment = unpack(given.enrolment());
    if (!given.enrolment().has_description()) enrolment.description.reset();
    if (given.has_wanted()) enrolment.wanted = given.wanted();
    const Admission admission = control_->enrol(enrolment);
    for (const auto& [id, grant] : admission.grants) pack(grant, (*answer.mutable_grants())[id]);
    for (const PastRun& run : admission.past_runs) pack(run, *answer.add_past_runs());
    answer.mutable_opened()->set_waiting(admission.waiting);
    answer.mutable_opened()->set_same_source(admission.same_source);
    pack(admission.invitations, *answer.mutable_opened()->mutable_invitations());
  }

  void report(const v1::ReportRequest& given, proxy::Answer& answer) const {
    for (const MemberId member : control_->report(unpack(given))) answer.add_unknown(member);
    answer.set_report_interval_ns(std::chrono::nanoseconds(control_->report_interval()).count());
  }

  std::shared_ptr<Control> control_;
};

}  // namespace

void serve_as_proxy() {
  adopt_grpc();
  Proxy proxy;
  engine::UnixConnection line(engine::Fd(STDIN_FILENO), 1);
  while (line.fault().empty()) {  // Its socket blocks.
    line.receive();
    for (engine::Fd& socket : line.files()) std::thread(&Proxy::serve, &proxy, std::move(socket)).detach();
  }
  engine::flush_log();
  _exit(0);  // Calls may still be running.
}

}  // namespace framecast::control
