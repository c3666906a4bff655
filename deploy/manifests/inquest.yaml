# Rendered from deploy/chart by `make manifests`. Change the chart, or patch this with kustomize.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
description: Inquest records evictions, so it must be among the last to be evicted.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: inquest
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: inquest
      app.kubernetes.io/instance: "inquest"
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8080}
      from:
        - podSelector: {}
  # Egress is limited by port only, because the addresses of the API server and the nodes differ in every cluster.
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8443}
        - {protocol: TCP, port: 4318}
        - {protocol: TCP, port: 5432}
        - {protocol: TCP, port: 6432}
        - {protocol: TCP, port: 9090}
        - {protocol: TCP, port: 9093}
        - {protocol: TCP, port: 10250}
        - {protocol: TCP, port: 16443}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: inquest
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: inquest-reader
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: inquest
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # `helm uninstall` keeps the stored incidents.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest
rules:
  - {apiGroups: [""], resources: [pods, events, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [nodes, namespaces, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/stats, nodes/configz], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:reviews
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:reader
rules:
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "inquest"}
subjects:
  - {kind: ServiceAccount, name: inquest, namespace: "inquest"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:reviews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "inquest:reviews"}
subjects:
  - {kind: ServiceAccount, name: inquest, namespace: "inquest"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "inquest:reader"}
subjects:
  - {kind: ServiceAccount, name: inquest-reader, namespace: "inquest"}
---
apiVersion: v1
kind: Service
metadata:
  name: inquest
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
spec:
  type: ClusterIP
  # A collector that cannot watch or store is not ready, but still serves stored incidents. A single one stays reachable.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/component: collector
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inquest
  namespace: "inquest"
  labels:
    app.kubernetes.io/name: inquest
    app.kubernetes.io/instance: "inquest"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  strategy:
    # The volume attaches to one node at a time.
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: inquest
      app.kubernetes.io/instance: "inquest"
      app.kubernetes.io/component: collector
  template:
    metadata:
      labels:
        app.kubernetes.io/component: collector
        app.kubernetes.io/instance: inquest
        app.kubernetes.io/name: inquest
      annotations:
        checksum/config: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    spec:
      serviceAccountName: inquest
      automountServiceAccountToken: true
      priorityClassName: inquest
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: data
          persistentVolumeClaim:
            claimName: "inquest"
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                  - {key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"]}
                  - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
      containers:
        - name: inquest
          args: [run]
          image: "inquest:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: INQUEST_AUTH
              value: kubernetes
            - name: INQUEST_CLUSTER
              value: default
            - name: INQUEST_DATABASE
              value: /var/lib/inquest/inquest.db
            - name: INQUEST_KUBELET
              value: direct
            - name: INQUEST_LISTEN
              value: 0.0.0.0:8080
            - name: INQUEST_LOG_FORMAT
              value: json
            - name: INQUEST_RETENTION
              value: 30d
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /var/lib/inquest}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            limits:
              cpu: 500m
              memory: 512Mi
            requests:
              cpu: 500m
              ephemeral-storage: 256Mi
              memory: 512Mi
          # Inquest listens only after its migrations, which can take long on a large database.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          # The limits are generous, because a node in trouble is slow just when Inquest is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
