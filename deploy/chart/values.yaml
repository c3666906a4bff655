image:
  # Required. No image is published: build the Dockerfile, and push it where your nodes can pull it.
  repository: ""
  tag: ""  # The chart's appVersion by default.
  digest: ""  # If set, the tag is ignored.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# auto, kubernetes, eks, eks-auto-mode or openshift. auto asks the cluster, so name the platform for `helm template`.
platform: auto

# Part of every incident's id, so do not change it. Required with PostgreSQL, where it tells clusters apart.
clusterName: ""
# Watch only these namespaces, with a Role in each. Empty means all.
namespaces: []
# If false, nothing is created outside those namespaces and the release's own, and nodes are not sampled.
clusterScoped: true

rbac:
  create: true
  # With auth.mode kubernetes: a service account, NAME-reader, whose tokens see all that Inquest records.
  reader: true
  # With clusterScoped false: also grant DRA's claims, and the objects of Kueue, Volcano and coscheduling.
  # You must have those permissions yourself.
  queuesAndClaims: false
serviceAccount:
  annotations: {}

kubelet:
  # direct or off. The API server's proxy needs nodes/proxy, which permits exec, so the chart never grants it.
  route: direct
  # For kubeadm and kind. Certificates are not verified, and kubelets get a 10-minute token of a second account
  # that can read only their statistics and configuration.
  selfSigned: false
  # For kubelets with a CA of their own: NAME or NAMESPACE/NAME of a ConfigMap whose values are PEM certificates.
  # On OpenShift the default is openshift-config-managed/kubelet-serving-ca.
  caConfigMap: ""
  # Certificates are not verified, and any server at a node's address gets Inquest's own token. selfSigned overrides it.
  insecureTLS: false
# Keep the last lines of a killed container's log. If false, pods/log is not granted.
logs: true
# Follows the API server's audit log, to name who evicted a pod. See docs/evictions.md.
auditLog:
  volume: {}  # The folder with the log, as any source of a volume, such as persistentVolumeClaim or hostPath.
  file: audit.log

# Fills in the usage that was not sampled. The NetworkPolicy opens the URL's port, unless that is 80.
# If the pods behind the URL listen on another port, add that port to networkPolicy.egressPorts.
prometheus:
  url: ""  # Prometheus, Thanos Query or Mimir.
  selector: ""  # If it holds several clusters, such as 'cluster="prod"'.
  tenant: ""  # Sent as X-Scope-OrgID. Other headers go in config.prometheus.headers.

# SQLite, unless postgresql.secretName is set.
persistence:
  enabled: true  # If false, up to 200Mi is stored on the node's disk, and is lost with the pod.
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
# With Guaranteed QoS, the collector is the last pod that the kernel kills or the kubelet evicts.
resources:
  requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 256Mi}
  limits: {cpu: 500m, memory: 512Mi}
# Pods that serve the pages and the API instead of the collectors. They need PostgreSQL.
api:
  replicas: 0
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

# A DaemonSet that reports each OOM kill from the node's kernel, as an event. See docs/agent.md.
agent:
  enabled: false
  # If false, the agent reads only cgroup files, and is not privileged. It then counts kills, but names no process.
  kernelLog: true
  # The agent mounts host paths, so it gets a namespace where Pod Security allows that. RELEASE_NAMESPACE-agent if empty.
  namespace: ""
  createNamespace: true
  # With the kernel's log, the agent opens it as root and then changes to this user. Set 0 if only root may list
  # /var/log/containers on your nodes.
  user: 65532
  # For kernelLog: false, on nodes whose SELinux policy hides /var/log/containers.
  # On OpenShift it is container_logreader_t if empty.
  seLinuxType: ""
  resources:
    requests: {cpu: 10m, memory: 40Mi}
    limits: {memory: 64Mi}
  # With this class, the agent is the last pod that the kernel kills or the kubelet evicts.
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  podLabels: {}

auth:
  mode: kubernetes  # kubernetes, token or none.
  secretName: ""  # For mode token: the Secret that holds the token.
  secretKey: token
  sessionLifetime: ""  # How long a browser stays signed in. 8h if empty.
  # Sign-in with OpenID Connect, for mode kubernetes. Register EXTERNAL_URL/sign-in/oidc/callback at the provider.
  oidc:
    issuerURL: ""  # The NetworkPolicy opens its port.
    clientID: ""
    secretName: ""  # The Secret that holds the client's secret. Empty for a public client.
    secretKey: client-secret
    caConfigMap: ""  # A ConfigMap whose ca.crt signed the provider's certificate.
    scopes: []  # Besides openid, such as [email, groups].
    # As the API server's --oidc-* flags.
    usernameClaim: ""  # sub if empty.
    usernamePrefix: ""
    groupsClaim: ""
    groupsPrefix: ""
    requiredClaims: []  # Each is CLAIM=VALUE, without spaces.
tls:
  secretName: ""  # A kubernetes.io/tls Secret, to serve HTTPS.
service:
  type: ClusterIP  # For another type, add the readers' addresses to networkPolicy.from, as an ipBlock.
  port: 8080
  ipv6: false  # For a cluster whose pods have IPv6 addresses first.
  annotations: {}
externalURL: ""  # Where alerts link to, and where an OpenID Connect provider sends browsers back.

# The configuration file, such as `alerts`. Write a secret as env:NAME, and set NAME in `env` or `envFrom`.
config: {}
# Every flag has an INQUEST_* variable.
env: []
envFrom: []
volumes: []
volumeMounts: []

# Kubernetes lets neither `value` nor `preemptionPolicy` change, so delete the PriorityClass before such an upgrade.
priorityClass:
  create: true
  name: ""  # If create is false, the name of an existing PriorityClass.
  value: 1000000000  # The highest value below the system classes.
  # With Never, the collector goes first in the scheduling queue, but preempts no other pod.
  preemptionPolicy: Never
avoidSpotNodes: preferred  # preferred, required or off.
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}  # If set, avoidSpotNodes is ignored.
podAnnotations: {}
podLabels: {}
# On OpenShift, an id of 65532 is left out, and OpenShift assigns one.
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
  # DNS is always allowed. These are HTTPS and the API server, OTLP, PostgreSQL and PgBouncer, Prometheus, Alertmanager,
  # kubelets and MicroK8s' API server. A policy sees the port behind a Service, not the Service's own.
  egressPorts: [443, 6443, 8443, 4318, 5432, 6432, 9090, 9093, 10250, 16443]
  egress: []  # More rules.

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # With auth.mode kubernetes: a Secret whose `token` may get pods everywhere. If empty, the chart creates one.
  tokenSecretName: ""
  # Prometheus sends its own token instead, by the deprecated bearerTokenFile. OpenShift skips such a monitor.
  prometheusToken: false
  # The NetworkPolicy lets these pods scrape.
  from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
