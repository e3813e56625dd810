apiVersion: v2
name: widget
description: The example operator of webhookready.
version: 0.1.0
kubeVersion: ">=1.30.0-0"
