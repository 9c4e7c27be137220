# What tests/e2e/random_edits.rs builds manifests from. Each choice lists alternatives, of which one or none is merged in.
# It has the shape of an object only so that the loader can read it.
apiVersion: test.example.com/v1
kind: Choices
metadata: {name: choices}
metadataChoices:
  - [{metadata: {labels: {a: one}}}, {metadata: {labels: {a: two, b: two}}}]
  - [{metadata: {annotations: {note: one}}}, {metadata: {annotations: {other: two}}}]
podChoices:
  - [{serviceAccountName: one}, {serviceAccountName: two}]
  - [{nodeSelector: {disk: fast}}, {nodeSelector: {zone: a}}]
  - [{tolerations: [{operator: Exists}]}, {tolerations: [{key: a, value: b, effect: NoSchedule}, {key: c, operator: Exists}]}]
  - [{hostNetwork: false}, {dnsPolicy: Default}, {dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1]}}]
  - [{securityContext: {runAsUser: 1}}, {securityContext: {seccompProfile: {type: RuntimeDefault}}}, {securityContext: {seccompProfile: {type: Localhost, localhostProfile: p}}}]
  - - {volumes: [{name: v}]}
    - {volumes: [{name: v, emptyDir: {medium: Memory}}]}
    - {volumes: [{name: v, configMap: {name: c}}]}
    - {volumes: [{name: w, hostPath: {path: /a}}, {name: v, secret: {secretName: s}}]}
    - {volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}, {name: w, emptyDir: {}}]}
    - {volumes: [{name: v, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}]}
  - [{initContainers: [{name: init, image: 'init:1'}]}, {initContainers: [{name: first, image: a}, {name: init, image: 'init:2'}]}]
  - [{containers: [{}, {name: side, image: 'side:1'}]}, {containers: [{}, {name: other, image: side, args: [a]}]}]
  - [{imagePullSecrets: [{name: a}]}, {imagePullSecrets: [{name: b}, {name: a}]}]
  - - {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}}
    - {affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: a}}]}}}
  - [{terminationGracePeriodSeconds: 5}, {priorityClassName: high}]
containerChoices:
  - [{image: 'app:2'}, {image: 'app:latest'}]
  - [{imagePullPolicy: Always}, {imagePullPolicy: Never}]
  - [{args: [a]}, {command: [run], args: [b, c]}]
  - - {env: [{name: A, value: a}]}
    - {env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: B, value: ''}]}
    - {env: [{name: B, value: b}, {name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]}
  - [{envFrom: [{configMapRef: {name: c}}]}, {envFrom: [{secretRef: {name: s}}]}]
  - - {ports: [{containerPort: 80}]}
    - {ports: [{containerPort: 80, name: http}, {containerPort: 53, protocol: UDP}]}
    - {ports: [{containerPort: 81, name: http}]}
  - [{livenessProbe: {httpGet: {port: 80}}}, {livenessProbe: {tcpSocket: {port: 80}, periodSeconds: 3}}, {livenessProbe: {exec: {command: [ok]}}}]
  - [{lifecycle: {preStop: {exec: {command: [stop]}}}}, {lifecycle: {preStop: {httpGet: {port: 80}}}}]
  - [{resources: {limits: {cpu: 0.5}}}, {resources: {requests: {memory: 1024Mi}, limits: {cpu: 2}}}, {resources: {}}]
  - [{volumeMounts: [{name: v, mountPath: /v}]}, {volumeMounts: [{name: v, mountPath: /w, readOnly: true}]}]
  - [{securityContext: {privileged: true}}, {securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]
kinds:
  - base: {apiVersion: apps/v1, kind: Deployment, spec: &workload {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}}}}
    pod: spec.template.spec
    choices:
      - [{spec: {replicas: 2}}, {spec: {replicas: 0}}]
      - [{spec: {strategy: {type: Recreate}}}, {spec: {strategy: {rollingUpdate: {maxSurge: 2}}}}, {spec: {strategy: {type: RollingUpdate}}}]
      - [{spec: {minReadySeconds: 3}}, {spec: {revisionHistoryLimit: 2}}]
  - base: {apiVersion: apps/v1, kind: StatefulSet, spec: *workload}
    pod: spec.template.spec
    choices:
      - [{spec: {updateStrategy: {type: OnDelete}}}, {spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}}}]
  - base: {apiVersion: apps/v1, kind: DaemonSet, spec: *workload}
    pod: spec.template.spec
    choices:
      - [{spec: {updateStrategy: {type: OnDelete}}}, {spec: {updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}}]
  - base: {apiVersion: batch/v1, kind: CronJob, spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: {restartPolicy: Never}}}}}}
    pod: spec.jobTemplate.spec.template.spec
    choices:
      - [{spec: {suspend: true}}, {spec: {concurrencyPolicy: Forbid}}]
  - base: {apiVersion: v1, kind: Service, spec: {ports: [{name: a, port: 80}]}}
    choices:
      - - {spec: {type: NodePort}}
        - {spec: {type: LoadBalancer, externalTrafficPolicy: Local}}
        - {spec: {type: LoadBalancer}}
        - {spec: {type: ExternalName, externalName: example.com}}
      - [{spec: {sessionAffinity: ClientIP}}, {spec: {sessionAffinity: None}}]
      - [{spec: {selector: {app: a}}}, {spec: {selector: {tier: b}}}]
      - [{spec: {ports: [{targetPort: http}]}}, {spec: {ports: [{port: 81}]}}, {spec: {ports: [{}, {name: b, port: 53, protocol: UDP}]}}]
  - base: {apiVersion: v1, kind: ConfigMap}
    choices:
      - [{data: {a: one}}, {data: {a: two, b: two}}, {binaryData: {a: AAAA}}]
  - base: {apiVersion: v1, kind: Secret}
    choices:
      - [{data: {a: AAAA}}, {data: {a: BBBB, b: AAAA}}, {type: Opaque}]
  - base: {apiVersion: v1, kind: ServiceAccount}
    choices:
      - [{imagePullSecrets: [{name: a}]}, {automountServiceAccountToken: false}]
  - base: {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {rules: [{host: a.example.com}]}}
    choices:
      - - {spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}}
        - {spec: {defaultBackend: {service: {name: a, port: {name: http}}}}}
        - {spec: {defaultBackend: {resource: {kind: Bucket, name: a}}}}
      - [{spec: {tls: [{secretName: a}]}}, {spec: {ingressClassName: a}}]
  - base: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}
    choices:
      - [{spec: {podSelector: {matchLabels: {app: a}}}}]
      - [{spec: {ingress: [{ports: [{port: 80}]}]}}, {spec: {egress: [{}]}}, {spec: {policyTypes: [Egress], egress: []}}]
  - base: {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {selector: {matchLabels: {app: a}}}}
    choices:
      - [{spec: {minAvailable: 1}}, {spec: {maxUnavailable: 10%}}]
  - base: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
    choices:
      - [{spec: {minReplicas: 2}}, {spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 60}}}}]
      - - {spec: {metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]}}
        - {spec: {metrics: [{type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: 0.5}}}]}}
  - base: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}
    choices:
      - [{subjects: [{kind: User, name: a}]}, {subjects: [{kind: ServiceAccount, name: a}, {kind: Group, name: b}]}]
