# logitd and logitctl, for a GPU or without one. The CUDA runtime is linked statically, so the final
# image needs only the driver, which the container toolkit mounts.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY run .
RUN ./run packages
# NVIDIA's wheels hold the 270 MB of the toolkit that the build needs. Empty builds for the CPU only.
ARG CUDA_VERSION=13.0.2
RUN [ -z "$CUDA_VERSION" ] || { \
      apt-get install -y -qq --no-install-recommends python3-pip \
   && pip install --quiet --no-cache-dir --target /opt/cuda \
        "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==$CUDA_VERSION" \
   && ln -s /opt/cuda/nvidia/cu13 /usr/local/cuda \
   && ln -s lib /usr/local/cuda/lib64 \
   && ln -s libcudart.so.13 /usr/local/cuda/lib/libcudart.so; }
COPY . .
ARG CUDA_ARCHITECTURES="80-virtual;90"
RUN PATH="$PATH:/usr/local/cuda/bin" cmake -S . -B build -G Ninja -DLOGITD_TESTS=OFF \
      -DCMAKE_CUDA_ARCHITECTURES="$CUDA_ARCHITECTURES" \
 && cmake --build build --parallel "$(nproc)" --target logitd logitctl \
 && cmake --install build --component service --prefix /out --strip
# The packages of the libraries that the programs link, whose names differ between releases.
RUN objdump -p /out/bin/* | awk '$1 == "NEEDED" { print "*/" $2 }' | xargs dpkg-query --search \
  | grep -v '^diversion' | cut -d: -f1 | sort -u > /out/packages

FROM ${BASE_IMAGE}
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
