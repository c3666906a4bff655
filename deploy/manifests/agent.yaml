# Rendered from deploy/chart by `make manifests`. Change the chart, or patch this with kustomize.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "inquest-agent"
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
    # `inquest doctor` expects agents in a namespace with this label.
    app.kubernetes.io/component: agent
    # The baseline level forbids host paths, even read-only ones.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest-agent
  namespace: inquest-agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/instance: inquest
      app.kubernetes.io/name: inquest
  policyTypes: [Ingress, Egress]
  # The API server's port differs between clusters, and so is among networkPolicy.egressPorts. AKS needs DNS to find it.
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8443}
        - {protocol: TCP, port: 16443}
---
# GKE admits a pod of a system class only in a namespace that has a quota for the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest-agent
  namespace: inquest-agent
spec:
  hard: {pods: "100k"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest-agent
  namespace: inquest-agent
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:agent
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest:agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "inquest:agent"}
subjects:
  - {kind: ServiceAccount, name: inquest-agent, namespace: "inquest-agent"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/instance: inquest
    app.kubernetes.io/name: inquest
    app.kubernetes.io/version: 0.2.0
  name: inquest-agent
  namespace: inquest-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/instance: inquest
      app.kubernetes.io/name: inquest
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: inquest
        app.kubernetes.io/name: inquest
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: inquest-agent
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      securityContext:
        runAsUser: 0
        runAsGroup: 65532
        # The token must stay readable after the agent has left root.
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "inquest:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --cgroups=/host/cgroup
            - --container-logs=/host/containers
            - --kernel-log=/host/kmsg
            - --user=65532
          env:
            - name: INQUEST_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            readOnlyRootFilesystem: true
            # No capability lets a container open a device of the host.
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 10m
              memory: 40Mi
          volumeMounts:
            - name: cgroups
              mountPath: /host/cgroup
              readOnly: true
            - {name: container-logs, mountPath: /host/containers, readOnly: true}
            - {name: kernel-log, mountPath: /host/kmsg, readOnly: true}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # Only symbolic links, whose names identify the pods. The logs that they point to are not mounted.
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
        - name: kernel-log
          hostPath: {path: /dev/kmsg, type: CharDevice}
