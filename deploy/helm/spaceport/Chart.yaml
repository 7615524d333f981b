apiVersion: v2
name: spaceport
description: A microVM for each task of an AI agent
version: 0.1.0
appVersion: 0.1.0
# A node's services are sidecar containers, which start and stop in order.
kubeVersion: ">= 1.29.0-0"
