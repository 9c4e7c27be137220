apiVersion: bootapply/v1
kind: Bootstrap
stages:
- createNamespace: false
  createOnly: false
  name: demo
  needs: []
  sources:
  - frozen:
    - 001-demo.yaml
    release: 002-demo.release
  wait: true
