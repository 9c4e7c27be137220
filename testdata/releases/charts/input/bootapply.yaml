apiVersion: bootapply/v1
kind: Bootstrap
stages:
  - name: demo
    sources:
      - {chart: chart, values: [values.yaml]}
