# The pool's name. Defaults to the release's.
nameOverride: ""
# Kubernetes labels and annotations of the pool object. GitHub's labels are `spec.labels`.
labels: {}
annotations: {}

# The pool's spec, passed on as it is. `kubectl explain gar.spec` describes every field.
spec:
  # Set one scope: organization, organization and repository, or enterprise.
  # organization: acme

  # Without tokenRef or appRef the pool uses the operator's credential.
  # tokenRef: {name: github, key: token}

  registration: JIT
  # labels: [linux, small]
  maxRunners: 10

  # Anything a pod can have, such as nodeSelector, tolerations and volumes.
  podTemplateSpec:
    spec: {}

# The runner container. It is left out when `spec.podTemplateSpec` has one named `runner`.
runner:
  image: ghcr.io/actions/actions-runner:latest
  resources: {}
  env: []
  envFrom: []
  volumeMounts: []
