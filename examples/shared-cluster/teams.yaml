# Values for charts/gar-pool: 15 teams, each with a small, a medium and a large pool in its own namespace.
# Workflows use `runs-on: payments-large`. The pools use the operator's credential.
#
#   helm upgrade --install teams charts/gar-pool --values examples/shared-cluster/teams.yaml
spec:
  organization: acme
  registration: ScaleSet
  minRunners: 0

sizes:
  small:
    spec: {maxRunners: 40}
    runner: {resources: {requests: {cpu: 1, memory: 2Gi}}}
  medium:
    spec: {maxRunners: 20}
    runner: {resources: {requests: {cpu: 4, memory: 8Gi}}}
  large:
    spec: {maxRunners: 5}
    runner: {resources: {requests: {cpu: 16, memory: 32Gi}}}

pools:
  accounts: {namespace: accounts}
  analytics: {namespace: analytics}
  billing: {namespace: billing}
  catalog: {namespace: catalog}
  checkout: {namespace: checkout}
  delivery: {namespace: delivery}
  identity: {namespace: identity}
  messaging: {namespace: messaging}
  mobile: {namespace: mobile}
  payments: {namespace: payments}
  platform: {namespace: platform}
  pricing: {namespace: pricing}
  support: {namespace: support}
  search:
    namespace: search
    sizes:
      large: {spec: {maxRunners: 12}}
  web:
    namespace: web
    runner: {image: registry.example.com/web-runner:1}
