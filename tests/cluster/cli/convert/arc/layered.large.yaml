maxRunners: 40
template:
  spec:
    containers:
      - {name: runner, image: acme/runner, resources: {limits: {memory: 32Gi}}}
