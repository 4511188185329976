// The program `framecast-proxy`. Its code is in the library, so that no package carries gRPC once more.
#include "control/proxy.hpp"

int main() {
  framecast::control::serve_as_proxy();
}
