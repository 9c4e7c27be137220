# Objects with every sort of field that the proof of "unchanged" must get right. The CRD comes first.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                whole: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
                set: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                atomic:
                  type: array
                  items: &item
                    type: object
                    required: [name]
                    properties: {name: {type: string}, mode: {type: string, default: a}, size: {type: integer}}
                keyed: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: *item}
---
apiVersion: $NS.example.com/v1
kind: Widget
metadata: {name: template, labels: {a: b}}
spec:
  free: {map: {a: b}, list: [1, 2], flag: false}
  whole: {a: b, c: d}
  set: [a, b, c]
  atomic: [{name: one, mode: b}, {name: two, size: 0}]
  keyed: [{name: one, mode: b}, {name: two, size: 0}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: template, labels: {a: b, c: d}, annotations: {e: f}}
data: {a: b, empty: ""}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: template}
spec:
  replicas: 2
  paused: false
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, tier: front}}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {a: b, c: d}
      securityContext: {runAsUser: 0, runAsNonRoot: false}
      tolerations: [{key: a, operator: Equal, value: ""}, {key: b, operator: Exists}]
      volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: b, optional: false}}]
      containers:
        - name: app
          image: app:1
          args: [a, b]
          env:
            - {name: A, value: a}
            - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: C, valueFrom: {secretKeyRef: {name: s, key: k, optional: true}}}
          ports: [{containerPort: 1}, {containerPort: 2, protocol: UDP}]
          resources: {limits: {cpu: "1", memory: 1024Mi}}
          volumeMounts: [{name: a, mountPath: /a, readOnly: false}]
        - {name: side, image: "side:1"}
---
apiVersion: v1
kind: Service
metadata: {name: template}
spec:
  clusterIP: None
  selector: {a: b, c: d}
  ports: [{name: a, port: 1, targetPort: 2}, {name: b, port: 2, protocol: UDP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: template}
spec:
  podSelector: {matchLabels: {a: b}}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 1}, {port: 2, protocol: UDP}], from: [{podSelector: {}}]}]
  egress: [{}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: template}
rules:
  - {apiGroups: [""], resources: [pods, secrets], verbs: [get, list], resourceNames: [a]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: template}
webhooks:
  - name: never.example.com
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig: {service: {namespace: $NS, name: absent}}
    objectSelector: {matchLabels: {a: b}}
    rules:
      - {apiGroups: [never.example.com], apiVersions: [v1], resources: [nothings], operations: [CREATE, UPDATE]}
      - {apiGroups: [never.example.com], apiVersions: [v2], resources: [nothings], operations: [DELETE], scope: Cluster}
