# logitd and logitctl, for a GPU or without one. The CUDA runtime is linked statically, so the final
# image needs only the driver, which the container toolkit mounts.
#
# Both bases must be the same release of Debian or Ubuntu. A build base without nvcc gives an image
# for the CPU only.
ARG BUILD_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUNTIME_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY run .
RUN ./run packages
COPY . .
ARG CUDA_ARCHITECTURES="80-virtual;90"
RUN PATH="$PATH:/usr/local/cuda/bin" cmake -S . -B build -G Ninja -DLOGITD_TESTS=OFF \
      -DCMAKE_CUDA_ARCHITECTURES="$CUDA_ARCHITECTURES" \
 && cmake --build build --parallel "$(nproc)" --target logitd logitctl \
 && cmake --install build --component service --prefix /out --strip
# The packages of the libraries that the programs link, whose names differ between releases.
RUN objdump -p /out/bin/* | awk '$1 == "NEEDED" { print "*/" $2 }' | xargs dpkg-query --search \
  | grep -v '^diversion' | cut -d: -f1 | sort -u > /out/packages

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/packages /tmp/packages
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive xargs -a /tmp/packages \
      apt-get install -y -qq --no-install-recommends busybox \
 && apt-get clean \
 && rm -r /tmp/packages /var/lib/apt/lists/*
COPY --from=build /out/bin /usr/local/bin
# Some Kubernetes services mount the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 50051 9400
HEALTHCHECK --interval=10s --timeout=3s --start-period=5m \
  CMD ["busybox", "wget", "-q", "-Y", "off", "-O", "/dev/null", "http://127.0.0.1:9400/readyz"]
# The server refuses this address until it is given credentials or --allow_unauthenticated.
ENTRYPOINT ["logitd", "--listen=0.0.0.0:50051", "--admin_listen=0.0.0.0:9400"]
