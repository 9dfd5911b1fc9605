apiVersion: v2
name: logitd
description: Samples tokens from logits over gRPC, on GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.23.0-0"
