apiVersion: bootapply/v1
kind: Bootstrap
stages:
- createNamespace: false
  createOnly: false
  name: demo
  needs: []
  sources:
  - frozen:
    - 001-demo-secrets.yaml
    - 002-demo.yaml
    release: 003-demo.release
  wait: true
