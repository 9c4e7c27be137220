# A shop and its database, in two environments. docs/charts.md walks through it.
apiVersion: bootapply/v1
kind: Bootstrap
stages:
  - name: database
    namespace: shop-${ENV}
    createNamespace: true
    sources:
      - chart: charts/database
        values:
          - {password: "${DB_PASSWORD}"}
  - name: shop
    namespace: shop-${ENV}
    sources:
      - chart: charts/shop
        values:
          - values/common.yaml
          - values/${ENV}.yaml
  - name: backups
    enabled: ${WITH_BACKUPS}
    namespace: shop-${ENV}
    sources:
      - path: backups.yaml
