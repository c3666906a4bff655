image:
  # Required. No image is published: build the Dockerfile, and push it where your nodes can pull it.
  repository: ""
  tag: ""  # The chart's appVersion by default.
  digest: ""  # It outranks the tag.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# Part of every incident's id, so keep it. Required with PostgreSQL, where it tells clusters apart.
clusterName: ""
# Watch only these, with a Role in each.
namespaces: []
# If false, nothing is created outside those namespaces and the release's own, and there are no node signals.
clusterScoped: true

rbac:
  create: true
serviceAccount:
  annotations: {}

kubelet:
  # direct or off. The API server's proxy needs nodes/proxy, which permits exec, so the chart never grants it.
  route: direct
  # For self-signed kubelets. The token then goes to whatever answers at a node's address.
  insecureTLS: false
# Keep the last lines of a killed container's log. If false, pods/log is not granted.
logs: true

# SQLite, unless postgresql.secretName is set.
persistence:
  enabled: true  # If false, 200Mi are kept on the node's disk, and lost with the pod.
  size: 10Gi
  storageClass: ""  # Block storage, not NFS. The cluster's default if empty.
  existingClaim: ""
postgresql:
  secretName: ""  # A Secret that holds the postgresql:// URL.
  secretKey: url
retention:
  age: 30d  # Or "off", in quotes.
  # On SQLite, 80% of the filesystem by default. Set it where the volume is only a folder of a larger disk.
  size: ""

# Collectors: one leads and the others stand by. More than one needs PostgreSQL.
replicas: 1
# With Guaranteed QoS the kernel kills it last, and within its requests the kubelet evicts it last.
resources:
  requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 256Mi}
  limits: {cpu: 500m, memory: 512Mi}
# Pods that only serve the pages and the API, in the collectors' place. They need PostgreSQL.
api:
  replicas: 0
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

auth:
  mode: kubernetes  # kubernetes, token or none.
  secretName: ""  # For token: a Secret that holds it.
  secretKey: token
tls:
  secretName: ""  # A kubernetes.io/tls Secret, to serve HTTPS.
service:
  type: ClusterIP  # For another type, add the readers' addresses to networkPolicy.from, as an ipBlock.
  port: 8080
  ipv6: false  # For a cluster whose pods have IPv6 addresses first.
  annotations: {}
externalURL: ""  # Where alerts link to.

# The configuration file, such as `alerts`. Give its secrets as env:NAME, and those by `env` or `envFrom`.
config: {}
# Every flag has an INQUEST_* variable.
env: []
envFrom: []
volumes: []
volumeMounts: []

# Kubernetes lets neither `value` nor `preemptionPolicy` change, so delete the PriorityClass before such an upgrade.
priorityClass:
  create: true
  name: ""  # With create false, one that exists.
  value: 1000000000  # The highest that is not the system's.
  # Never: it goes first in the queue, and removes no other pod to make room.
  preemptionPolicy: Never
avoidSpotNodes: preferred  # preferred, required or off.
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}  # It replaces what avoidSpotNodes gives.
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

networkPolicy:
  enabled: true
  # Who may connect, besides `kubectl port-forward` and probes. Add your ingress controller.
  from:
    - podSelector: {}
  # DNS is always allowed. These are HTTPS and the API server, OTLP, PostgreSQL and PgBouncer, Prometheus, Alertmanager
  # and kubelets. A policy sees the port behind a Service, not the Service's own.
  egressPorts: [443, 6443, 8443, 4318, 5432, 6432, 9090, 9093, 10250]
  egress: []  # More rules.

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # With auth.mode kubernetes: a Secret whose `token` may get pods everywhere. If empty, Prometheus sends its own.
  tokenSecretName: ""
  # For the NetworkPolicy.
  from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
