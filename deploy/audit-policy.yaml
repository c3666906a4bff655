# What Inquest needs from the API server's audit log. In a policy of your own, put these rules first.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # Only the body of an eviction shows that it is a dry run.
  - level: Request
    verbs: [create]
    resources: [{group: "", resources: [pods/eviction]}]
  # Kubelets patch their own nodes, and cordon none.
  - level: None
    userGroups: [system:nodes]
    resources: [{group: "", resources: [nodes]}]
  # Only the body of a patch shows that it cordons the node.
  - level: Request
    verbs: [patch]
    resources: [{group: "", resources: [nodes]}]
