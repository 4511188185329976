# The daemon and the command. From the repository's root:
#   docker build -f deploy/Dockerfile -t framecast:0.2.0 .
# For frames in GPU memory, add --build-arg CI=true, with which ./dev fetches NVIDIA's compiler.
FROM debian:12 AS build
ARG CI=
COPY . /src
WORKDIR /src
RUN ./dev build && strip build/release/bin/framecast build/release/bin/framecastd

FROM debian:12-slim
# Only x86-64 has the last one.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ibverbs-providers libfmt9 libgrpc++1.51 libhwloc15 libnettle8 \
    libcivetweb1 libisal2 libprometheus-cpp-core1.0 librdmacm1 libspdlog1.10 libtomlplusplus3 libyaml-cpp0.7 \
    libblosc1 libcpp-httplib0.11 liblzf1 libsz2 libtiff6 libturbojpeg0 '?exact-name(libipsec-mb1)' \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/release/bin/framecast /src/build/release/bin/framecastd /usr/local/bin/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 7461 9461
CMD ["framecastd", "--config", "/etc/framecast/framecastd.toml"]
